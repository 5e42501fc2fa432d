#include "backends/cpu/expert_reader.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/pack.h"
#include "base/thread.h"

namespace mx::cpu {
namespace {

constexpr int kReaders = 4;

// Drives are much slower in reads of a megabyte or less.
int64_t StripRows(const MatrixSource& source) {
  constexpr int64_t kStripBytes = 4 << 20;
  return RoundUp(CeilDiv(source.rows, CeilDiv(source.bytes(), kStripBytes)), PanelRows());
}

}  // namespace

ExpertReader::ExpertReader() {
  threads_.reserve(kReaders);
  try {
    while (threads_.size() < kReaders) threads_.push_back(StartThread([this] { Serve(); }));
  } catch (...) {
    Stop();
    throw;
  }
}

void ExpertReader::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  queued_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

int64_t ExpertReader::BytesFor(const FeedForwardSource& source) {
  int64_t largest = 0;
  for (const MatrixSource* matrix : source.matrices()) {
    if (*matrix) largest = std::max(largest, StripRows(*matrix) * matrix->row_bytes());
  }
  return kReaders * (largest + largest / 2);  // as Buffer::Reserve grows
}

void ExpertReader::Start(Job& job, const FeedForwardSource& source, const PackedWeights& target) {
  const std::lock_guard lock(mutex_);
  job.failure_ = nullptr;
  queued_.notify_all();
  for (const auto& [from, to] : {std::pair(&source.gate, target.gate()),
                                 {&source.up, target.up()},
                                 {&source.down, target.down()}}) {
    for (int64_t row = 0; row < from->rows; row += StripRows(*from)) {
      strips_.push_back(
          {&job, from->Slice(row, std::min(StripRows(*from), from->rows - row)), to, row});
      ++job.strips_left_;
    }
  }
  for (size_t i = 0; i < source.biases.size() && source.biases[i]; ++i) {
    strips_.push_back({&job, source.biases[i], {}, 0, target.biases()[i]});
    ++job.strips_left_;
  }
}

bool ExpertReader::HasEnded(const Job& job) {
  const std::lock_guard lock(mutex_);
  return job.strips_left_ == 0;
}

void ExpertReader::Finish(Job& job) {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return job.strips_left_ == 0; });
  if (job.failure_) std::rethrow_exception(job.failure_);
}

bool ExpertReader::Cancel(Job& job) {
  std::unique_lock lock(mutex_);
  const auto dropped = static_cast<int64_t>(
      std::erase_if(strips_, [&](const Strip& strip) { return strip.job == &job; }));
  job.strips_left_ -= dropped;
  ended_.wait(lock, [&] { return job.strips_left_ == 0; });
  return dropped == 0 && !job.failure_;
}

void ExpertReader::Serve() {
  Buffer staging;
  Buffer scratch;
  std::unique_lock lock(mutex_);
  while (true) {
    queued_.wait(lock, [&] { return stopping_ || !strips_.empty(); });
    if (stopping_) return;
    const Strip strip = std::move(strips_.front());
    strips_.pop_front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      const MatrixSource& source = strip.source;
      if (strip.bias != nullptr) {
        source.ReadAsFloats(strip.bias);
      } else {
        PackStrip(source, source.file->ReadUncached(source.offset, source.bytes(), staging),
                  strip.target, strip.first_row, scratch);
      }
      bytes_read_ += source.bytes();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure) strip.job->failure_ = std::move(failure);
    if (--strip.job->strips_left_ == 0) ended_.notify_all();
  }
}

}  // namespace mx::cpu
