#include "text/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "text/added_tokens.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace mx {
namespace {

// Printable bytes stand for themselves; the others take the code points from 256 up, in order.
constexpr auto kByteOfStandIn = [] {
  std::array<int16_t, 324> bytes{};
  bytes.fill(-1);
  size_t next = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? byte : next++] = byte;
  }
  return bytes;
}();

uint64_t PairKey(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

}  // namespace

std::pair<std::string_view, std::string_view> ParseMerge(const Json& merge) {
  if (!merge.IsString()) return {merge.Item(0).String(), merge.Item(1).String()};
  const std::string_view text = merge.String();
  const size_t space = text.find(' ');
  if (space == std::string_view::npos) merge.Reject("two tokens");
  return {text.substr(0, space), text.substr(space + 1)};
}

std::string DecodeByteLevel(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const auto [code_point, length] = FirstCharacter(rest);
    if (code_point >= std::ssize(kByteOfStandIn) || kByteOfStandIn[code_point] < 0) {
      return std::string(token);
    }
    bytes += static_cast<char>(kByteOfStandIn[code_point]);
    rest.remove_prefix(length);
  }
  return bytes;
}

Bpe::Bpe(const Json& model, bool byte_level, FunctionRef<bool(int32_t)> is_control)
    : byte_level_(byte_level),
      whole_words_first_(model["ignore_merges"].BoolOr(false)),
      fuses_unknown_(model["fuse_unk"].BoolOr(false)) {
  if (model["type"].StringOr("BPE") != "BPE") model["type"].RejectAsUnsupported();
  if (model["dropout"].NumberOr(0) != 0) model["dropout"].RejectAsUnsupported();
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].StringOr("").empty()) model[key].RejectAsUnsupported();
  }
  if (model["vocab"].Size() == 0) model["vocab"].Reject("a vocabulary");

  const bool byte_fallback = model["byte_fallback"].BoolOr(false);
  const std::string unknown = model["unk_token"].StringOr("");
  StringMap<int32_t> vocabulary(model["vocab"].Size());
  model["vocab"].ForEachMember([&](std::string_view token, const Json& entry) {
    const int32_t id = ParseTokenId(entry);
    vocabulary.emplace(token, id);
    if (token == unknown) unknown_ = id;
    if (is_control(id)) return;
    std::string text = byte_level ? DecodeByteLevel(token) : std::string(token);
    std::optional<char> byte = byte_fallback ? ParseBytePiece(token) : std::nullopt;
    if (byte_level && text.size() == 1) byte = text[0];
    if (byte) byte_ids_[static_cast<uint8_t>(*byte)] = id;
    if (whole_words_first_ || !byte_level) ids_by_text_.emplace(std::move(text), id);
  });
  ReadMerges(model["merges"], vocabulary, is_control);
}

void Bpe::ReadMerges(const Json& merges, const StringMap<int32_t>& vocabulary,
                     FunctionRef<bool(int32_t)> is_control) {
  merges_.reserve(merges.Size());
  int32_t rank = 0;
  merges.ForEachItem([&](const Json& merge) {
    const auto id_of = [&](std::string_view token) {
      const auto found = vocabulary.find(token);
      if (found == vocabulary.end()) merge.Reject("a merge of tokens in the vocabulary");
      return found->second;
    };
    const auto [left, right] = ParseMerge(merge);
    const int32_t result = id_of(std::string(left).append(right));
    if (!is_control(result)) merges_[PairKey(id_of(left), id_of(right))] = {rank++, result};
  });
}

void Bpe::EncodeWord(std::string_view word, std::vector<int32_t>& ids) const {
  if (whole_words_first_) {
    if (const auto whole = ids_by_text_.find(word); whole != ids_by_text_.end()) {
      return ids.push_back(whole->second);
    }
  }
  const size_t first = ids.size();
  AppendSymbols(word, ids);
  if (ids.size() > first + 1) MergeSymbols(ids, first);
}

void Bpe::AppendSymbols(std::string_view word, std::vector<int32_t>& ids) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  const size_t first = ids.size();
  while (!word.empty()) {
    const std::string_view symbol = word.substr(0, byte_level_ ? 1 : FirstCharacter(word).length);
    word.remove_prefix(symbol.size());
    const auto known = byte_level_ ? ids_by_text_.end() : ids_by_text_.find(symbol);
    if (known != ids_by_text_.end()) {
      ids.push_back(known->second);
    } else if (std::ranges::all_of(symbol, [&](char byte) { return byte_id(byte).has_value(); })) {
      for (const char byte : symbol) ids.push_back(byte_id(byte).value_or(0));
    } else if (unknown_ && !(fuses_unknown_ && ids.size() > first && ids.back() == unknown_)) {
      ids.push_back(*unknown_);
    }
  }
}

const Bpe::Merge* Bpe::FindMerge(int32_t left, int32_t right) const {
  const auto found = merges_.find(PairKey(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

// Applies the best merge first, leftmost on ties. A queue keeps this O(n log n), as a
// SentencePiece-style vocabulary takes the whole text as one word.
void Bpe::MergeSymbols(std::vector<int32_t>& ids, size_t first) const {
  constexpr int32_t kGone = -1;
  struct Links {
    int32_t previous;
    int32_t next;
  };
  using Candidate = std::pair<int32_t, int32_t>;  // rank, then the left symbol's place

  const std::span<int32_t> symbols = std::span(ids).subspan(first);
  const auto count = static_cast<int32_t>(symbols.size());
  std::vector<Links> links(count);
  std::vector<Candidate> storage;
  storage.reserve(count);
  std::priority_queue candidates(std::greater<>(), std::move(storage));

  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left < 0 || symbols[left] == kGone || links[left].next == count) return nullptr;
    return FindMerge(symbols[left], symbols[links[left].next]);
  };
  const auto consider = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };

  for (int32_t i = 0; i < count; ++i) links[i] = {i - 1, i + 1};
  for (int32_t i = 0; i < count; ++i) consider(i);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has changed since
    const int32_t right = links[left].next;
    symbols[left] = merge->result;
    symbols[right] = kGone;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    consider(links[left].previous);
    consider(left);
  }
  ids.erase(std::remove(ids.begin() + static_cast<ptrdiff_t>(first), ids.end(), kGone), ids.end());
}

}  // namespace mx
