#include "text/unigram.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "text/added_tokens.h"
#include "text/utf8.h"

namespace mx {
namespace {

// An unknown character scores this far below the worst piece.
constexpr double kUnknownPenalty = 10;

}  // namespace

Unigram::Unigram(const Json& model, FunctionRef<bool(int32_t)> is_control) {
  if (model["byte_fallback"].BoolOr(false)) model["byte_fallback"].RejectAsUnsupported();
  const Json vocabulary = model["vocab"];
  if (vocabulary.Size() - 1 > kMaxTokenId)
    vocabulary.Reject("within the limit of 4,194,304 entries");
  unknown_.id = static_cast<int32_t>(model["unk_id"].Integer(0, vocabulary.Size() - 1));
  for (int32_t id = 0; id < vocabulary.Size(); ++id) {
    const Json item = vocabulary.Item(id);
    const std::string_view piece = item.Item(0).String();
    const double score = item.Item(1).Number();
    if (piece.size() > kMaxPieceBytes) item.Reject("within the limit of 256 bytes");
    unknown_.score = std::min(unknown_.score, score - kUnknownPenalty);
    if (!is_control(id) && !piece.empty()) entries_.push_back({std::string(piece), id, score});
  }
  // Of two with the same text, the later one counts.
  std::ranges::sort(entries_, [](const Entry& a, const Entry& b) {
    return std::tie(a.text, b.id) < std::tie(b.text, a.id);
  });
  entries_.erase(std::ranges::unique(entries_, {}, &Entry::text).begin(), entries_.end());
}

template <class Visit>
void Unigram::ForEachPrefix(std::string_view text, Visit visit) const {
  // Those that agree with the text before `at`, and go on.
  std::span<const Entry> alike = entries_;
  for (size_t at = 0; at < text.size() && !alike.empty(); ++at) {
    alike = std::ranges::equal_range(
        alike, static_cast<uint8_t>(text[at]), {},
        [&](const Entry& entry) { return static_cast<uint8_t>(entry.text[at]); });
    if (alike.empty() || alike[0].text.size() > at + 1) continue;
    visit(alike[0]);
    alike = alike.subspan(1);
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
    ForEachPrefix(word.substr(begin), [&](const Entry& entry) {
      offer(begin, begin + entry.text.size(), entry);
      known = known || begin + entry.text.size() == next;
    });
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
