// GGUF's keys for a model's shape and maths, read and written.
#pragma once

#include <string_view>

#include "base/json.h"
#include "checkpoint/checkpoint.h"
#include "model/spec.h"

namespace mx {

// GGUF has no keys for sampling defaults, so generation_config.json travels as text.
constexpr std::string_view kGenerationConfigKey = "mx.generation_config";
// What a file divides each of the plain rotary frequencies by.
constexpr const char* kRopeDivisors = "rope_freqs.weight";

// Refuses an architecture that mx does not run.
Json ConfigFromGguf(const Checkpoint& checkpoint);

// Whether a file gets `config` itself, since GGUF's keys may not say all of it.
bool KeepsConfigInGguf(const ModelSpec& spec, const Json& config);

// `config` is what `spec` was parsed from.
void DescribeModelForGguf(const ModelSpec& spec, const Json& config, JsonObject& metadata);

}  // namespace mx
