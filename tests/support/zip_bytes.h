#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace mx::test {

// Each number in its own width, the low byte first.
template <class... Numbers>
std::string LittleEndian(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}

// A ZIP archive of stored members, with no checksums or dates.
inline std::string ZipBytes(const std::map<std::string, std::string>& members) {
  std::string body;
  std::string directory;
  for (const auto& [name, contents] : members) {
    const auto size = static_cast<uint32_t>(contents.size());
    const std::string header =
        std::string(14, '\0') + LittleEndian(size, size, static_cast<uint32_t>(name.size()));
    directory.append("PK\1\2").append(2, '\0').append(header).append(10, '\0');
    directory.append(LittleEndian(static_cast<uint32_t>(body.size()))).append(name);
    body.append("PK\3\4").append(header).append(name).append(contents);
  }
  const auto count = static_cast<uint16_t>(members.size());
  return body + directory + "PK\5\6" +
         LittleEndian(uint32_t{0}, count, count, static_cast<uint32_t>(directory.size()),
                      static_cast<uint32_t>(body.size()), uint16_t{0});
}

}  // namespace mx::test
