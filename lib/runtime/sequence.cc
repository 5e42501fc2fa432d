#include "runtime/sequence.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace mx {

void Sequence::CheckRoomFor(int64_t count) const {
  if (count <= spec_.context_length - size()) return;
  Fail(Code::kContextFull, "the context is full: the session has ", size(), " tokens, and ", count,
       " more would pass the limit of ", spec_.context_length);
}

void Sequence::Append(std::span<const int32_t> ids) {
  CheckRoomFor(std::ssize(ids));
  for (const int32_t id : ids) spec_.CheckToken(id);
  tokens_.insert(tokens_.end(), ids.begin(), ids.end());
}

void Sequence::Truncate(int64_t length) {
  tokens_.resize(length);
  traced_ = std::min(traced_, length);
  if (length <= source_length_) cached_ = source_length_ = traced_ = 0;
  RerunFrom(length);
}

int64_t Sequence::FirstNeededPage(int64_t position) const {
  return spec_.attention.FirstVisible(position) / kPagePositions;
}

void Sequence::RerunFrom(int64_t position) {
  cached_ = std::min(cached_, position);
  if (FirstNeededPage(decoded()) < freed_pages_) cached_ = freed_pages_ = 0;
  pages_.resize(CeilDiv(decoded(), kPagePositions));
  if (cached_ == 0) source_pages_.clear();
}

void Sequence::Join(Batch& batch, int64_t rows, int64_t first_wanted_position) {
  std::vector<KvPage>& pages = batch.for_encoder ? source_pages_ : pages_;
  const int64_t first = decoded();
  const int64_t end = cached_ + rows;
  try {
    while (std::ssize(pages) * kPagePositions < first + rows) {
      pages.push_back(backend_.AllocateKvPage(spec_.attention));
    }
  } catch (...) {
    RerunFrom(cached_);  // gives back the pages just taken
    throw;
  }
  if (traces_ && end > traced_) trace_.resize(end * ChoicesPerToken());
  const int64_t first_row = std::ssize(batch.tokens);
  batch.tokens.reserve(first_row + rows);
  batch.wanted_rows.reserve(first_row + rows);

  // The batch has reserved its space, so nothing below can fail.
  batch.sequences.push_back({first_row, rows, first, pages, first + rows});
  if (batch.for_encoder) {
    batch.feeds_decoder = batch.feeds_decoder || size() > source_length_;
  } else if (spec_.has_encoder()) {
    batch.sources.push_back({first_row, rows, first, source_pages_, source_length_});
  }
  batch.tokens.insert(batch.tokens.end(), tokens_.begin() + cached_, tokens_.begin() + end);
  for (int64_t position = std::max(cached_, first_wanted_position); position < end; ++position) {
    batch.wanted_rows.push_back(static_cast<int32_t>(first_row + position - cached_));
  }
}

void Sequence::Advance(const SequenceRows& rows, const RoutingRecord& routing) {
  if (traces_) {
    auto next = trace_.begin() + cached_ * ChoicesPerToken();
    for (int64_t row = rows.first_row; row < rows.first_row + rows.count; ++row) {
      for (int64_t layer = 0; layer < spec_.moe.layers.size(); ++layer) {
        next = layer >= routing.first_layer() && layer < routing.end_layer()
                   ? std::ranges::copy(routing.choices(layer, row), next).out
                   : std::fill_n(next, spec_.moe.experts_per_token, Choice{.expert = -1});
      }
    }
    traced_ = std::max(traced_, cached_ + rows.count);
  }
  cached_ += rows.count;
  // The last token's window is kept, since scoring runs that token again.
  for (; freed_pages_ < FirstNeededPage(decoded() - 1); ++freed_pages_)
    pages_[freed_pages_].reset();
}

std::span<const Choice> Sequence::Trace(int64_t position) const {
  if (!traces_) Fail(Code::kInvalidArgument, "the session was created without trace_routing");
  if (position < 0 || position >= traced_) {
    Fail(Code::kInvalidArgument, "position ", position, " has no trace: ", traced_,
         " tokens have been through the model");
  }
  return std::span(trace_).subspan(position * ChoicesPerToken(), ChoicesPerToken());
}

}  // namespace mx
