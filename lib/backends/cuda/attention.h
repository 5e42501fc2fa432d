#pragma once

#include <array>
#include <vector>

#include "backends/backend.h"
#include "backends/cuda/blas.h"
#include "backends/cuda/kernels/attention.h"

namespace mx::cuda {

class Attention {
 public:
  Attention(Stream& stream, Blas& blas, KvType kv_type)
      : stream_(stream), blas_(blas), kv_type_(kv_type) {}

  void Rotations(std::span<const SequenceRows> sequences, std::span<const float> frequencies,
                 Rows out);
  void Run(const AttentionShape& shape, int64_t layer, const AttentionInputs& in, Rows out);

 private:
  struct Places {
    std::vector<RowPlace> rows;
    std::vector<std::byte*> pages;
    const RowPlace* rows_on_device = nullptr;
    std::byte* const* pages_on_device = nullptr;
    int64_t epoch = -1;
  };

  const Places& Locate(std::span<const SequenceRows> sequences);
  void Attend(KvType stored, const AttentionInputs& in, const Places& places, Attending task);
  void AttendInTiles(KvType stored, const SequenceRows& sequence, int64_t first_page,
                     const Attending& task);

  Stream& stream_;
  Blas& blas_;
  KvType kv_type_;
  // Every layer has the same ones: its own sequences, and perhaps their sources.
  std::array<Places, 2> uploaded_;
  Places wanted_;
  Scratch partials_;
  Scratch gathered_;
  Scratch scores_;
};

}  // namespace mx::cuda
