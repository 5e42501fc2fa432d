#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mx::cli {

struct BatchRequest {
  // "in.jsonl, line 3"
  std::string place;
  std::optional<std::string> text;
  std::vector<int32_t> ids;
  std::optional<int64_t> max_tokens;
  // JSON that is copied to the result, or empty.
  std::string label;
};

// Reads JSON Lines. Fails at the first bad line, and names it.
std::vector<BatchRequest> ReadBatchFile(const std::string& path);

}  // namespace mx::cli
