#include "runtime/sequence.h"

#include <algorithm>
#include <new>

#include "base/arithmetic.h"
#include "base/error.h"

namespace mx {
namespace {

// Fewer tokens are not worth a look-up and the copy of a page.
constexpr int64_t kLeastReuse = 16;

}  // namespace

void Sequence::CheckRoomFor(int64_t count) const {
  if (count <= spec_->context_length - size()) return;
  Fail(Code::kContextFull,
       "the context is full: the session has {} tokens, and {} more would pass the limit of {}",
       size(), count, spec_->context_length);
}

void Sequence::Append(std::span<const int32_t> ids) {
  CheckRoomFor(std::ssize(ids));
  for (const int32_t id : ids) spec_->CheckToken(id);
  tokens_.insert(tokens_.end(), ids.begin(), ids.end());
}

void Sequence::Truncate(int64_t length) {
  tokens_.resize(length);
  traced_ = std::min(traced_, length);
  if (length <= source_length_) cached_ = source_length_ = traced_ = 0;
  RerunFrom(length);
}

int64_t Sequence::FirstNeededPage(int64_t position) const {
  return spec_->attention.FirstVisible(position) / kPagePositions;
}

void Sequence::RerunFrom(int64_t position) {
  cached_ = std::min(cached_, position);
  if (FirstNeededPage(decoded()) < freed_pages_) cached_ = freed_pages_ = 0;
  pages_.resize(CeilDiv(decoded(), kPagePositions));
  reused_ = std::min(reused_, cached_);
  if (cached_ > 0) return;
  source_pages_.clear();
  restored_ = false;
}

void Sequence::Reuse(int64_t end) {
  if (!CanReuse() || end - cached_ < kLeastReuse) return;
  PrefixCache::Match match = store_->prefixes().Find(options_.tenant, tokens().first(end));
  if (match.length - cached_ < kLeastReuse) return;
  reused_ += match.length - cached_;
  cached_ = match.length;
  pages_ = std::move(match.pages);
  freed_pages_ = 0;
  restored_ = false;
  FreeBehindWindow();
}

bool Sequence::CanWaitFor(const Sequence& other, int64_t end) const {
  const int64_t page_end = RoundUp(cached_ + 1, kPagePositions);
  const auto same_from = [&](int64_t first) {
    return std::equal(&tokens_[first], tokens_.data() + page_end, &other.tokens_[first]);
  };
  // Where they differ, it is most often in that page.
  return CanReuse() && page_end <= std::min(end, other.size()) && other.cached_ < page_end &&
         !other.restored_ && options_.tenant == other.options_.tenant &&
         same_from(page_end - kPagePositions) && same_from(0);
}

void Sequence::CheckMemory() const {
  const int64_t end = size() - source_length_;
  const int64_t held = std::ssize(pages_) - freed_pages_;
  store_->CheckRoomFor(CeilDiv(end, kPagePositions) - FirstNeededPage(end - 1) - held);
}

void Sequence::Join(Batch& batch, int64_t rows, int64_t first_wanted_position) {
  std::vector<KvPage>& pages = batch.for_encoder ? source_pages_ : pages_;
  const int64_t first = decoded();
  const int64_t end = cached_ + rows;
  try {
    for (int64_t page = first / kPagePositions; page < std::ssize(pages); ++page) {
      store_->MakeWritable(pages[page]);
    }
    while (std::ssize(pages) * kPagePositions < first + rows) pages.push_back(store_->NewPage());
  } catch (...) {
    RerunFrom(cached_);  // gives back the pages just taken
    throw;
  }
  if (options_.traces && end > traced_) trace_.resize(end * ChoicesPerToken());
  const int64_t first_row = std::ssize(batch.tokens);
  batch.tokens.reserve(first_row + rows);
  batch.wanted_rows.reserve(first_row + rows);

  // The batch has reserved its space, so nothing below can fail.
  batch.sequences.push_back({first_row, rows, first, pages, first + rows});
  if (batch.for_encoder) {
    batch.feeds_decoder = batch.feeds_decoder || size() > source_length_;
  } else if (spec_->has_encoder()) {
    batch.sources.push_back({first_row, rows, first, source_pages_, source_length_});
  }
  batch.tokens.insert(batch.tokens.end(), tokens_.begin() + cached_, tokens_.begin() + end);
  for (int64_t position = std::max(cached_, first_wanted_position); position < end; ++position) {
    batch.wanted_rows.push_back(static_cast<int32_t>(first_row + position - cached_));
  }
}

void Sequence::Advance(const SequenceRows& rows, const RoutingRecord& routing) {
  if (options_.traces) {
    auto next = trace_.begin() + cached_ * ChoicesPerToken();
    for (int64_t row = rows.first_row; row < rows.first_row + rows.count; ++row) {
      for (int64_t layer = 0; layer < spec_->moe.layers.size(); ++layer) {
        next = layer >= routing.first_layer() && layer < routing.end_layer()
                   ? std::ranges::copy(routing.choices(layer, row), next).out
                   : std::fill_n(next, spec_->moe.experts_per_token, Choice{.expert = -1});
      }
    }
    traced_ = std::max(traced_, cached_ + rows.count);
  }
  cached_ += rows.count;
  const bool filled_page = cached_ % kPagePositions < rows.count;
  if (filled_page || (rows.count >= kLeastReuse && pending() == 0)) Publish();
  FreeBehindWindow();
}

// A page that is partly full has to be copied before the next token, so only a prompt's is shared.
void Sequence::Publish() {
  if (!store_->prefixes().enabled() || restored_) return;
  const int64_t partial = cached_ % kPagePositions;
  const int64_t length = pending() == 0 && partial >= kLeastReuse ? cached_ : cached_ - partial;
  try {
    store_->prefixes().Add(options_.tenant, tokens().first(length),
                           std::span(pages_).first(CeilDiv(length, kPagePositions)));
  } catch (const std::bad_alloc&) {
    return;  // the step does not depend on it
  }
}

// The last token's window is kept, since scoring runs that token again.
void Sequence::FreeBehindWindow() {
  for (; freed_pages_ < FirstNeededPage(decoded() - 1); ++freed_pages_)
    pages_[freed_pages_].reset();
}

void Sequence::ForEachPage(FunctionRef<void(const KvPage&, int64_t)> visit) const {
  const auto visit_all = [&](std::span<const KvPage> pages, int64_t first, int64_t length) {
    for (int64_t page = first; page * kPagePositions < length; ++page) {
      visit(pages[page], std::min(kPagePositions, length - page * kPagePositions));
    }
  };
  visit_all(source_pages_, 0, std::min(cached_, source_length_));
  visit_all(pages_, freed_pages_, decoded());
}

bool Sequence::CanHave(const Extent& extent) const {
  const auto [source_length, cached, freed_pages] = extent;
  const bool source_fits =
      source_length == 0 ? !spec_->has_encoder() || cached == 0
                         : spec_->has_encoder() && source_length > 0 && source_length < size();
  return source_fits && (cached == 0 || (cached >= source_length && cached <= size())) &&
         freed_pages >= 0 && freed_pages <= FirstNeededPage(cached - source_length);
}

void Sequence::Restore(const Extent& extent, FunctionRef<KvPage()> next_page) {
  source_length_ = extent.source_length;
  cached_ = extent.cached;
  freed_pages_ = extent.freed_pages;
  restored_ = true;
  source_pages_.resize(CeilDiv(std::min(cached_, source_length_), kPagePositions));
  pages_.resize(CeilDiv(decoded(), kPagePositions));
  std::ranges::generate(source_pages_, next_page);
  std::ranges::generate(std::span(pages_).subspan(freed_pages_), next_page);
  RerunFrom(options_.traces ? 0 : cached_);  // a trace is not saved, but made again
}

std::span<const Choice> Sequence::Trace(int64_t position) const {
  if (!options_.traces)
    Fail(Code::kInvalidArgument, "the session was created without trace_routing");
  if (position < 0 || position >= traced_) {
    Fail(Code::kInvalidArgument, "position {} has no trace: {} tokens have been through the model",
         position, traced_);
  }
  return std::span(trace_).subspan(position * ChoicesPerToken(), ChoicesPerToken());
}

}  // namespace mx
