#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string>

#include "checkpoint/rounding.h"
#include "model/config.h"

namespace mx {
namespace {

Json RopeSettings(const Settings& settings) {
  const Json scaling = settings["rope_scaling"];
  return scaling.Size() > 0 ? scaling
                            : settings["rope_parameters"].Or(settings.Default("rope_parameters"));
}

Json KindOf(const Json& rope) { return rope["rope_type"].Or(rope["type"]); }

// Llama 3 slows the long wavelengths by `factor`, keeps the short ones, and blends in between.
float Llama3Frequency(float frequency, const Json& rope) {
  const float low = Positive(rope["low_freq_factor"]);
  const float high = Positive(rope["high_freq_factor"]);
  const float slowed = frequency / Positive(rope["factor"]);
  const float turns = Positive(rope["original_max_position_embeddings"]) * frequency /
                      (2 * std::numbers::pi_v<float>);
  if (turns <= low) return slowed;
  return turns >= high ? frequency : std::lerp(slowed, frequency, (turns - low) / (high - low));
}

// YaRN does likewise, but blends by the index of the pair.
void ApplyYarn(const Settings& settings, const Json& rope, ModelSpec& spec) {
  const Json stated =
      settings["original_max_position_embeddings"].Or(rope["original_max_position_embeddings"]);
  const double length = stated ? Positive(stated) : static_cast<double>(spec.context_length);
  const auto size = static_cast<double>(spec.turned_size());
  const auto pair_that_turns = [&](const Json& times, double usual) {
    const double turns = times.NumberOr(0) == 0 ? usual : Positive(times);
    return size * std::log(length / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(spec.rope_base));
  };
  const bool truncates = rope["truncate"].BoolOr(true);
  const double fast = pair_that_turns(rope["beta_fast"], 32);
  const double slow = pair_that_turns(rope["beta_slow"], 1);
  const double low = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncates ? std::ceil(slow) : slow, size - 1);
  const float factor = Positive(rope["factor"]);
  // Qwen's way to a longer context is to add YaRN alone.
  const double stretched = std::min<double>(stated ? length * factor : 0, kMaxContext);
  spec.context_length = std::max(spec.context_length, static_cast<int64_t>(stretched));
  for (double pair = 0; float& frequency : spec.rope_frequencies) {
    const double slowed = std::clamp((pair++ - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    frequency = std::lerp(frequency, frequency / factor, static_cast<float>(slowed));
  }
}

float YarnGain(const Json& rope, double weight) {
  return static_cast<float>(1 + 0.1 * weight * std::log(std::max(1.0F, Positive(rope["factor"]))));
}

// What YaRN multiplies the cosines and sines by.
float YarnAmplitude(const Json& rope) {
  if (rope["attention_factor"]) return Positive(rope["attention_factor"]);
  const double own = rope["mscale"].NumberOr(0);
  const double all = rope["mscale_all_dim"].NumberOr(0);
  return own != 0 && all != 0 ? YarnGain(rope, own) / YarnGain(rope, all) : YarnGain(rope, 1);
}

}  // namespace

std::vector<float> PlainFrequencies(float rope_base, int64_t head_size) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    frequencies.push_back(
        1 / std::pow(rope_base, static_cast<float>(i) / static_cast<float>(head_size)));
  }
  return frequencies;
}

Json RopeScaling(const Settings& settings) {
  const Json rope = RopeSettings(settings);
  return KindOf(rope).StringOr("default") == "default" ? Json::Null("") : rope;
}

void ParseRope(const Settings& settings, int64_t turned_size, ModelSpec& spec) {
  const Json rope = RopeSettings(settings);
  const Json fraction = rope["partial_rotary_factor"].Or(settings["partial_rotary_factor"]);
  if (fraction.NumberOr(1) != 1) fraction.RejectAsUnsupported();
  if (rope["full_attention"] || rope["sliding_attention"]) rope.RejectAsUnsupported();
  const std::string kind = KindOf(rope).StringOr("default");
  if (kind != "default" && kind != "linear" && kind != "llama3" && kind != "yarn") {
    KindOf(rope).RejectAsUnsupported();
  }

  // Saving DBRX again, transformers adds its own default beside the model's true base.
  spec.rope_base =
      Positive(settings.Aliased("rope_theta").Or(rope["rope_theta"]).Or(settings["rope_theta"]));
  spec.rope_frequencies = PlainFrequencies(spec.rope_base, turned_size);
  for (float& frequency : spec.rope_frequencies) {
    if (kind == "linear") frequency /= Positive(rope["factor"]);
    if (kind == "llama3") frequency = Llama3Frequency(frequency, rope);
  }
  if (spec.has_latent() && kind != "default") {
    spec.attention.scale *= std::pow(YarnGain(rope, rope["mscale_all_dim"].NumberOr(0)), 2.0F);
  }
  if (kind == "yarn") {
    ApplyYarn(settings, rope, spec);
    // Queries and keys would each be scaled, so their scores take the square.
    (spec.has_latent() ? spec.latent.turned_scale : spec.attention.scale) *=
        std::pow(YarnAmplitude(rope), 2.0F);
  }
  if (!AllFinite(spec.rope_frequencies) ||
      !AllFinite(std::array{spec.attention.scale, spec.latent.turned_scale})) {
    rope.Reject("settings that give finite frequencies and scales");
  }
}

}  // namespace mx
