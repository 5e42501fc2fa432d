#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "model/decoder.h"
#include "model/spec.h"

namespace mx {

// A session's tokens, and the KV pages of those that have been through the model.
class Sequence {
 public:
  Sequence(const ModelSpec& spec, Backend& backend, bool traces)
      : spec_(spec), backend_(backend), traces_(traces) {}

  std::span<const int32_t> tokens() const { return tokens_; }
  int64_t size() const { return std::ssize(tokens_); }
  int64_t cached() const { return cached_; }
  int64_t pending() const { return size() - cached_; }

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
  // The pass that these rows joined has finished.
  void Advance(const SequenceRows& rows, const RoutingRecord& routing);

  // Every layer's choices for one token that has been through the model.
  std::span<const Choice> Trace(int64_t position) const;

 private:
  int64_t FirstNeededPage(int64_t position) const;
  int64_t ChoicesPerToken() const { return spec_.moe.layers * spec_.moe.experts_per_token; }

  const ModelSpec& spec_;
  Backend& backend_;
  bool traces_;
  std::vector<int32_t> tokens_;
  int64_t cached_ = 0;
  std::vector<KvPage> pages_;
  // The window has left these behind.
  int64_t freed_pages_ = 0;
  std::vector<Choice> trace_;
  int64_t traced_ = 0;
};

}  // namespace mx
