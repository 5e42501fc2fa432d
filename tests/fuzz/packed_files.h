// Several files as one input.
#pragma once

#include <string>
#include <string_view>

#include "support/checkpoints.h"
#include "support/zip_bytes.h"

namespace mx::fuzz {

// Each file follows a line "@@ name". A safetensors file has its header as a line, in place of
// the header's length, so that a mutation may change that length.
inline void UnpackFiles(std::string_view bytes, const test::TempFolder& folder) {
  constexpr std::string_view kMark = "\n@@ ";
  constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyz0123456789._-";
  for (int files = 0; files < 12 && bytes.find(kMark) != std::string_view::npos; ++files) {
    bytes.remove_prefix(bytes.find(kMark) + kMark.size());
    const std::string_view file = bytes.substr(0, bytes.find(kMark));
    const size_t name_end = file.find_first_not_of(kNameLetters);
    if (name_end == 0 || name_end > 64 || file[0] == '.') continue;
    const std::string_view name = file.substr(0, name_end);
    std::string contents(file.substr(name_end + 1));
    if (const uint64_t length = contents.find('\n');
        name.ends_with(".safetensors") && contents.starts_with('{') && length < contents.size()) {
      contents.erase(length, 1).insert(0, test::LittleEndian(length));
    }
    folder.Write(name, contents);
  }
}

}  // namespace mx::fuzz
