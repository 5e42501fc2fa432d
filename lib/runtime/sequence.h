#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "model/forward_pass.h"
#include "model/spec.h"
#include "runtime/kv_store.h"

namespace mx {

struct SequenceOptions {
  bool traces = false;
  // Only sequences of the same tenant reuse one another's pages.
  std::string tenant;
};

// A session's tokens, and the KV pages of those that have been through the model. With an encoder,
// the tokens are its source and then the decoder's. A copy shares the pages until it writes.
class Sequence {
 public:
  // With the tokens, what a snapshot needs to know of the pages.
  struct Extent {
    int64_t source_length = 0;
    int64_t cached = 0;
    int64_t freed_pages = 0;
  };

  Sequence(const ModelSpec& spec, KvStore& store, SequenceOptions options)
      : spec_(&spec), store_(&store), options_(std::move(options)) {}

  const SequenceOptions& options() const { return options_; }
  std::span<const int32_t> tokens() const { return tokens_; }
  std::span<const int32_t> decoder_tokens() const { return tokens().subspan(source_length_); }
  int64_t size() const { return std::ssize(tokens_); }
  int64_t pending() const { return size() - cached_; }

  // Whether what is appended still goes to the encoder. Nothing can run until it has ended.
  bool source_is_open() const { return spec_->has_encoder() && source_length_ == 0; }
  // Truncating to `length` tokens, or fewer, opens it again.
  void EndSourceAt(int64_t length) { source_length_ = length; }
  // Tokens that must go through the encoder, all in one pass, before any other can run.
  int64_t unencoded() const { return cached_ == 0 ? source_length_ : 0; }

  // Checks the ids and the context length, and changes nothing if it fails.
  void Append(std::span<const int32_t> ids);
  void CheckRoomFor(int64_t count) const;
  // Appending up to this length then takes no memory.
  void Reserve(size_t length) {
    if (length > tokens_.capacity()) tokens_.reserve(length + length / 2);
  }
  void Truncate(int64_t length);

  // Makes sure that the token at `position` and all after it are pending. If the sliding window
  // has freed what they need, every token is.
  void RerunFrom(int64_t position);

  // Takes from the prefix cache what it has of the tokens before `end`.
  void Reuse(int64_t end);
  // Whether running `other` will soon let Reuse(end) save this sequence a page.
  bool CanWaitFor(const Sequence& other, int64_t end) const;
  // Of the tokens, how many came from the prefix cache.
  int64_t reused() const { return reused_; }
  // Fails if the memory for all pending tokens is not there.
  void CheckMemory() const;

  // Adds the next `rows` pending tokens to a batch, taking pages for them. If that fails, the
  // batch is as it was.
  void Join(Batch& batch, int64_t rows, int64_t first_wanted_position);
  // Of the first token that Join added.
  int64_t first_pending() const { return cached_; }
  // The pass that these rows joined has finished.
  void Advance(const SequenceRows& rows, const RoutingRecord& routing);

  // Every sparse layer's choices for one token that has been through the model.
  std::span<const Choice> Trace(int64_t position) const;

  Extent extent() const { return {source_length_, cached_, freed_pages_}; }
  // In order, each with the number of positions that it holds.
  void ForEachPage(FunctionRef<void(const KvPage&, int64_t positions)> visit) const;
  // Whether a sequence of these tokens can have that extent.
  bool CanHave(const Extent& extent) const;
  // For one that has run nothing. `next_page` gives the pages in the same order.
  void Restore(const Extent& extent, FunctionRef<KvPage()> next_page);

 private:
  bool CanReuse() const { return store_->prefixes().enabled() && !options_.traces; }
  void Publish();
  void FreeBehindWindow();
  // These two count the decoder's tokens alone.
  int64_t decoded() const { return std::max<int64_t>(cached_ - source_length_, 0); }
  int64_t FirstNeededPage(int64_t position) const;
  int64_t ChoicesPerToken() const {
    return spec_->moe.layers.size() * spec_->moe.experts_per_token;
  }

  const ModelSpec* spec_;
  KvStore* store_;
  SequenceOptions options_;
  std::vector<int32_t> tokens_;
  int64_t source_length_ = 0;
  int64_t cached_ = 0;
  std::vector<KvPage> source_pages_;
  std::vector<KvPage> pages_;
  // The window has left these behind.
  int64_t freed_pages_ = 0;
  int64_t reused_ = 0;
  // Pages from a file are not trusted with other sessions' results.
  bool restored_ = false;
  std::vector<Choice> trace_;
  int64_t traced_ = 0;
};

}  // namespace mx
