#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/json.h"

namespace mx {

// Where a stretch of text stands, which decides whether a space goes in front of it.
enum class Placing : uint8_t { kStart, kContinuation, kLater };

// The normaliser and pre-tokenizer of a tokenizer.json: what happens to text before it is cut into
// tokens.
class TextPipeline {
 public:
  using Emit = FunctionRef<void(std::string_view)>;

  TextPipeline(const Json& normalizer, const Json& pre_tokenizer);

  std::string Normalize(std::string_view text, Placing placing) const;
  void SplitWords(std::string_view text, Placing placing, Emit emit) const;

  bool byte_level() const { return byte_level_; }
  // Whether a space mark is put in front of the text.
  bool prefixes_space() const { return prefixes_space_; }

 private:
  using Normalizer = std::function<std::string(std::string_view, Placing)>;
  using Splitter = std::function<void(std::string_view, Placing, Emit)>;

  void AddNormalizer(const Json& step);
  void AddSplitter(const Json& step);
  void AddMetaspace(const Json& step);
  void AddByteLevel(const Json& step);
  static void RunSplitters(std::span<const Splitter> splitters, std::string_view text,
                           Placing placing, Emit emit);

  std::vector<Normalizer> normalizers_;
  std::vector<Splitter> splitters_;
  bool byte_level_ = false;
  bool prefixes_space_ = false;
};

}  // namespace mx
