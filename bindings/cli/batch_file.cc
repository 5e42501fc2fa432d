#include "batch_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <format>
#include <map>
#include <stdexcept>
#include <string_view>

#include <nlohmann/json.hpp>

#include "text_input.h"

namespace mx::cli {
namespace {

using nlohmann::json;
// Values as they are written. A label keeps every digit so, and what is ignored is never built.
using Members = std::map<std::string, std::string_view>;

constexpr std::string_view kBlanks = " \t\r";

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kBlanks)));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// Takes from valid JSON what comes before the next colon, comma or closing bracket of its level.
std::string_view TakePart(std::string_view& rest) {
  size_t at = 0;
  bool in_string = false;
  for (int depth = 0; at < rest.size(); ++at) {
    const char c = rest[at];
    if (c == '\\') ++at;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth < 0 || (depth == 0 && (c == ',' || c == ':'))) break;
  }
  const std::string_view part = rest.substr(0, at);
  rest.remove_prefix(std::min(rest.size(), at + 1));
  return Trim(part);
}

std::string Quoted(const std::string& key) {
  return json(key).dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 80);
}

// Finds a fault without building anything.
class SyntaxCheck final : public json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool key(std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_array(size_t) override {
    constexpr int kMaxNesting = 64;
    if (++depth_ <= kMaxNesting) return true;
    throw std::runtime_error(std::format("it is nested deeper than the limit of {}", kMaxNesting));
  }
  bool start_object(size_t count) override { return start_array(count); }
  bool end_array() override { return --depth_ >= 0; }
  bool end_object() override { return end_array(); }
  bool parse_error(size_t byte, const std::string&, const json::exception&) override {
    Reject(byte);
  }

  [[noreturn]] static void Reject(size_t byte) {
    throw std::runtime_error(std::format(
        "not JSON, at byte {}; each line must be one whole JSON value, in UTF-8", byte));
  }

 private:
  int depth_ = 0;
};

Members ReadMembers(std::string_view line) {
  // nlohmann would take a NUL for the end of the text.
  if (const size_t nul = line.find('\0'); nul != line.npos) SyntaxCheck::Reject(nul + 1);
  SyntaxCheck check;
  json::sax_parse(line, &check);
  line = Trim(line);
  if (line.starts_with('"')) return {{"prompt", line}};
  if (!line.starts_with('{')) throw std::runtime_error("it must be a JSON object or string");
  line.remove_prefix(1);
  Members members;
  for (std::string_view spelling; !(spelling = TakePart(line)).empty();) {
    const auto key = json::parse(spelling).get<std::string>();
    if (!members.emplace(key, TakePart(line)).second) {
      throw std::runtime_error("it has the key " + Quoted(key) + " twice");
    }
  }
  return members;
}

// A data frame writes 8 as 8.0 once its column has a gap.
int32_t WholeNumber(std::string_view text, std::string_view what) {
  double number = -1;
  std::from_chars(text.begin(), text.end(), number);
  if (number < 0 || number > INT32_MAX || number != std::floor(number)) {
    throw std::runtime_error(std::string(what) + " must be a whole number, not " +
                             std::string(text.substr(0, 80)));
  }
  return static_cast<int32_t>(number);
}

// Null counts as absent, and other keys are the data set's own.
void ReadField(const std::string& key, std::string_view value, BatchRequest& request) {
  if (value == "null") return;
  if (key == "prompt") {
    if (!value.starts_with('"')) throw std::runtime_error("\"prompt\" must be a string");
    request.text = json::parse(value).get<std::string>();
  } else if (key == "ids") {
    if (!value.starts_with('[')) throw std::runtime_error("\"ids\" must be a list");
    value.remove_prefix(1);
    for (std::string_view id; !(id = TakePart(value)).empty();) {
      request.ids.push_back(WholeNumber(id, "an id"));
    }
  } else if (key == "max_tokens") {
    request.max_tokens = WholeNumber(value, "\"max_tokens\"");
  } else if (key == "id") {
    request.label = value;
  }
}

void ParseLine(std::string_view line, BatchRequest& request) {
  const Members members = ReadMembers(line);
  for (const auto& [key, value] : members) ReadField(key, value, request);
  if (request.text.has_value() == request.ids.empty()) return;
  std::string keys;
  for (const auto& [key, value] : members) {
    if (keys.size() < 400) keys += " " + Quoted(key);
  }
  throw std::runtime_error(R"(it must have either "prompt" or "ids"; its keys are:)" + keys);
}

}  // namespace

std::vector<BatchRequest> ReadBatchFile(const std::string& path) {
  TextInput input(path);
  std::vector<BatchRequest> requests;
  while (const std::optional<std::string> line = input.ReadLine()) {
    if (Trim(*line).empty()) continue;
    BatchRequest& request = requests.emplace_back();
    request.place = input.place();
    try {
      ParseLine(*line, request);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(request.place + ": " + error.what());
    }
  }
  return requests;
}

}  // namespace mx::cli
