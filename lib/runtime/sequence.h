#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "model/forward_pass.h"
#include "model/spec.h"

namespace mx {

// A session's tokens, and the KV pages of those that have been through the model. With an encoder,
// the tokens are its source and then the decoder's.
class Sequence {
 public:
  Sequence(const ModelSpec& spec, Backend& backend, bool traces)
      : spec_(spec), backend_(backend), traces_(traces) {}

  std::span<const int32_t> tokens() const { return tokens_; }
  std::span<const int32_t> decoder_tokens() const { return tokens().subspan(source_length_); }
  int64_t size() const { return std::ssize(tokens_); }
  int64_t pending() const { return size() - cached_; }

  // Whether what is appended still goes to the encoder. Nothing can run until it has ended.
  bool source_is_open() const { return spec_.has_encoder() && source_length_ == 0; }
  // Truncating to `length` tokens, or fewer, opens it again.
  void EndSourceAt(int64_t length) { source_length_ = length; }
  // Tokens that must go through the encoder, all in one pass, before any other can run.
  int64_t unencoded() const { return cached_ == 0 ? source_length_ : 0; }

  // Checks the ids and the context length, and changes nothing if it fails.
  void Append(std::span<const int32_t> ids);
  void CheckRoomFor(int64_t count) const;
  void Truncate(int64_t length);

  // Makes sure that the token at `position` and all after it are pending. If the sliding window
  // has freed what they need, every token is.
  void RerunFrom(int64_t position);

  // Adds the next `rows` pending tokens to a batch, taking pages for them. If that fails, the
  // batch is as it was.
  void Join(Batch& batch, int64_t rows, int64_t first_wanted_position);
  // Of the first token that Join added.
  int64_t first_pending() const { return cached_; }
  // The pass that these rows joined has finished.
  void Advance(const SequenceRows& rows, const RoutingRecord& routing);

  // Every sparse layer's choices for one token that has been through the model.
  std::span<const Choice> Trace(int64_t position) const;

 private:
  // These two count the decoder's tokens alone.
  int64_t decoded() const { return std::max<int64_t>(cached_ - source_length_, 0); }
  int64_t FirstNeededPage(int64_t position) const;
  int64_t ChoicesPerToken() const { return spec_.moe.layers.size() * spec_.moe.experts_per_token; }

  const ModelSpec& spec_;
  Backend& backend_;
  bool traces_;
  std::vector<int32_t> tokens_;
  int64_t source_length_ = 0;
  int64_t cached_ = 0;
  std::vector<KvPage> source_pages_;
  std::vector<KvPage> pages_;
  // The window has left these behind.
  int64_t freed_pages_ = 0;
  std::vector<Choice> trace_;
  int64_t traced_ = 0;
};

}  // namespace mx
