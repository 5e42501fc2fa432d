#include "text/unigram.h"

#include <algorithm>

#include "text/added_tokens.h"
#include "text/utf8.h"

namespace mx {
namespace {

constexpr size_t kMaxPieceBytes = 256;
// An unknown character scores this far below the worst piece.
constexpr double kUnknownPenalty = 10;

}  // namespace

Unigram::Unigram(const Json& model, FunctionRef<bool(int32_t)> is_control) {
  if (model["byte_fallback"].BoolOr(false)) model["byte_fallback"].RejectAsUnsupported();
  const Json vocabulary = model["vocab"];
  if (vocabulary.Size() > kMaxTokenId) vocabulary.Reject("no longer than 4,194,303 entries");
  unknown_.id = static_cast<int32_t>(model["unk_id"].Integer(0, vocabulary.Size() - 1));
  for (int32_t id = 0; id < vocabulary.Size(); ++id) {
    const Json item = vocabulary.Item(id);
    const std::string& piece = item.Item(0).String();
    const double score = item.Item(1).Number();
    if (piece.size() > kMaxPieceBytes) item.Reject("a piece of at most 256 bytes");
    unknown_.score = std::min(unknown_.score, score - kUnknownPenalty);
    if (is_control(id)) continue;
    entries_[piece] = {id, score};
    for (size_t end = 0; end < piece.size();) {
      end += FirstCharacter(std::string_view(piece).substr(end)).length;
      entries_.try_emplace(piece.substr(0, end));
    }
  }
}

void Unigram::EncodeWord(std::string_view word, std::vector<int32_t>& ids) const {
  // The last piece of the best split of each prefix.
  struct Ending {
    double score = 0;
    int32_t id = -1;
    int32_t length = 0;
  };
  std::vector<Ending> best(word.size() + 1);
  const auto offer = [&](size_t begin, size_t end, const Entry& entry) {
    const double score = best[begin].score + entry.score;
    if (best[end].id >= 0 && score <= best[end].score) return;
    best[end] = {score, entry.id, static_cast<int32_t>(end - begin)};
  };
  for (size_t begin = 0, next = 0; begin < word.size(); begin = next) {
    next = begin + FirstCharacter(word.substr(begin)).length;
    bool known = false;
    for (size_t end = begin; end < word.size();) {
      end += FirstCharacter(word.substr(end)).length;
      const auto found = entries_.find(word.substr(begin, end - begin));
      if (found == entries_.end()) break;
      if (found->second.id < 0) continue;
      offer(begin, end, found->second);
      known = known || end == next;
    }
    if (!known) offer(begin, next, unknown_);
  }

  const int64_t first = std::ssize(ids);
  for (size_t end = word.size(); end > 0; end -= best[end].length) {
    const bool joins_unknown =
        best[end].id == unknown_.id && std::ssize(ids) > first && ids.back() == unknown_.id;
    if (!joins_unknown) ids.push_back(best[end].id);
  }
  std::reverse(ids.begin() + first, ids.end());
}

}  // namespace mx
