// Helpers for tests that go through the public interface.
#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <mx/mx.hpp>

#include "support/checkpoints.h"

namespace mx::test {

struct Setup {
  mx_weights weights = MX_WEIGHTS_STORED;
  mx_kv kv = MX_KV_F16;
  int32_t threads = 2;
  int32_t max_batch_tokens = 0;
  int64_t context_length = 0;
  int64_t memory_limit = 0;
  const char* devices = nullptr;
  const mx_expert_map* map = nullptr;
  int64_t expert_capacity = 0;
  double capacity_factor = 0;
  const mx_rank_options* ranks = nullptr;
};

// A CPU with a cap of its own does not send its experts to disk.
constexpr const char* kNoDisk = "cpu:0=1G";

Model Load(const TempFolder& folder, const Setup& setup = {}, const Model::Progress& progress = {});

// The default TinyMixtral and TinySwitch, written once.
const TempFolder& TinyFolder();
const TempFolder& TinySwitchFolder();

std::vector<int32_t> RandomIds(int64_t count, uint32_t seed);

// A greedy session that ignores end-of-sequence tokens.
Session Start(const Model& model, std::span<const int32_t> prompt);

using Bits = std::vector<uint32_t>;
void AppendBits(std::span<const float> values, Bits& bits);
// The bits of every step's logits.
Bits Generate(Session& session, int steps);
Bits Generate(const Model& model, std::span<const int32_t> prompt, int steps);

// Passes if `action` fails with `code` and a message that has each of `parts`.
testing::AssertionResult Fails(const std::function<void()>& action, mx_code code,
                               const std::vector<std::string>& parts = {});

}  // namespace mx::test
