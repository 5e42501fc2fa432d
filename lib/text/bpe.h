#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/json.h"
#include "text/string_map.h"

namespace mx {

// The bytes that a token of a byte-level vocabulary spells with printable stand-ins.
std::string DecodeByteLevel(std::string_view token);

// A merge is written "a b", or ["a", "b"].
std::pair<std::string_view, std::string_view> ParseMerge(const Json& merge);

// Byte-pair encoding, from the "model" object of tokenizer.json.
class Bpe {
 public:
  // `is_control` names the ids that text must never turn into.
  Bpe(const Json& model, bool byte_level, FunctionRef<bool(int32_t)> is_control);

  void EncodeWord(std::string_view word, std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t result;
  };

  void ReadMerges(const Json& merges, const StringMap<int32_t>& vocabulary,
                  FunctionRef<bool(int32_t)> is_control);
  void AppendSymbols(std::string_view word, std::vector<int32_t>& ids) const;
  void MergeSymbols(std::vector<int32_t>& ids, size_t first) const;
  const Merge* FindMerge(int32_t left, int32_t right) const;

  bool byte_level_;
  bool whole_words_first_;
  bool fuses_unknown_;
  std::optional<int32_t> unknown_;
  std::array<std::optional<int32_t>, 256> byte_ids_;
  StringMap<int32_t> ids_by_text_;
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace mx
