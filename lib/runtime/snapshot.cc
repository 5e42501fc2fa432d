// Saving and restoring a session, in the format of proto/session.proto.
#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/row_math.h"
#include "base/error.h"
#include "proto/frames.h"
#include "proto/lists.h"
#include "proto/wire.h"
#include "runtime/session.h"
#include "text/utf8.h"

namespace mx {
namespace {

constexpr uint32_t kSnapshotVersion = 1;
constexpr std::string_view kSnapshotKind = "mx session";
constexpr int64_t kMaxHeaderBytes = 4096;
// Above the limits on tokens, logits, sampling and a chat request together.
constexpr int64_t kMaxStateBytes = 160 << 20;
constexpr int64_t kPagePartBytes = 4 << 20;
// Resuming makes them again, which must not take long.
constexpr uint64_t kMaxDraws = 1 << 28;

proto::SnapshotHeader HeaderFor(const Model& model) {
  constexpr std::array kKvNames = {"f16", "f32", "q8"};
  const ModelOptions& options = model.blueprint().options;
  proto::SnapshotHeader header;
  header.set_kind(std::string(kSnapshotKind));
  header.set_version(kSnapshotVersion);
  header.set_model_fingerprint(model.fingerprint());
  header.set_weights(options.WeightsName());
  header.set_kv(kKvNames.at(static_cast<size_t>(options.kv)));
  return header;
}

proto::SnapshotHeader ReadHeader(const File& file, FrameReader& frames, const Model& model) {
  std::string start(std::min<int64_t>(file.size(), 32), '\0');
  file.ReadAt(0, std::as_writable_bytes(std::span(start)));
  proto::SnapshotHeader header;
  if (!start.contains(kSnapshotKind) || !header.ParseFromString(frames.Read(kMaxHeaderBytes)) ||
      header.version() == 0) {
    Fail(Code::kBadFile, "{} is not a saved session", file.name());
  }
  if (header.version() > kSnapshotVersion) {
    Fail(Code::kUnsupported, "{} is a saved session of version {}; this mx reads up to version {}",
         file.name(), header.version(), kSnapshotVersion);
  }
  const proto::SnapshotHeader own = HeaderFor(model);
  if (header.model_fingerprint() != own.model_fingerprint()) {
    Fail(Code::kBadFile, "{} was saved from another model than {}", file.name(),
         model.blueprint().checkpoint.name());
  }
  const auto require_same = [&](const char* option, const auto& saved, const auto& loaded) {
    if (saved == loaded) return;
    Fail(Code::kBadFile, "{} was saved with {} {}, but the model was loaded with {} {}",
         file.name(), option, saved, option, loaded);
  };
  require_same("weights", header.weights(), own.weights());
  require_same("kv", header.kv(), own.kv());
  return header;
}

void StoreSampler(const Sampler& sampler, proto::SessionState::Sampling& out) {
  const SamplingSettings& settings = sampler.settings();
  out.set_temperature(settings.temperature);
  out.set_top_k(settings.top_k);
  out.set_top_p(settings.top_p);
  out.set_min_p(settings.min_p);
  out.set_repetition_penalty(settings.repetition_penalty);
  out.set_presence_penalty(settings.presence_penalty);
  out.set_frequency_penalty(settings.frequency_penalty);
  for (const LogitBias& entry : settings.biases) {
    out.add_bias_tokens(entry.token);
    out.add_bias_values(entry.bias);
  }
  out.set_seeded(settings.seed.has_value());
  out.set_seed(sampler.draws().seed);
  out.set_draws(sampler.draws().made);
  out.set_max_tokens(settings.max_tokens);
  out.mutable_stop_tokens()->Assign(settings.stop_tokens.begin(), settings.stop_tokens.end());
  for (const std::string& stop : settings.stop_strings) AddItem(*out.mutable_stop_strings(), stop);
  out.set_json_schema(settings.json_schema);
}

SamplingSettings SettingsFrom(const proto::SessionState::Sampling& saved) {
  SamplingSettings::CheckCounts(saved.bias_tokens_size(), saved.stop_tokens_size(),
                                saved.stop_strings_size());
  SamplingSettings settings;
  settings.temperature = saved.temperature();
  settings.top_k = saved.top_k();
  settings.top_p = saved.top_p();
  settings.min_p = saved.min_p();
  settings.repetition_penalty = saved.repetition_penalty();
  settings.presence_penalty = saved.presence_penalty();
  settings.frequency_penalty = saved.frequency_penalty();
  for (int i = 0; i < saved.bias_tokens_size(); ++i) {
    settings.biases.push_back({saved.bias_tokens(i), saved.bias_values(i)});
  }
  if (saved.seeded()) settings.seed = saved.seed();
  settings.max_tokens = saved.max_tokens();
  settings.stop_tokens.assign(saved.stop_tokens().begin(), saved.stop_tokens().end());
  settings.stop_strings.assign(saved.stop_strings().begin(), saved.stop_strings().end());
  settings.json_schema = saved.json_schema();
  return settings;
}

Sequence::Extent ExtentOf(const proto::SessionState& state) {
  return {state.source_length(), state.cached(), state.freed_pages()};
}

// The checksums show that the file is as it was written, but not who wrote it.
void CheckState(const proto::SessionState& state, const Sequence& sequence, const ModelSpec& spec) {
  const auto require = [](bool holds, std::string_view part) {
    if (!holds) Fail(Code::kInvalidArgument, "its {} cannot be right", part);
  };
  const auto within = [](int64_t value, int64_t max) { return value >= 0 && value <= max; };
  require(sequence.CanHave(ExtentOf(state)), "count of cached tokens");
  require(within(state.logits_length(), sequence.size()) &&
              state.logits_size() == (state.logits_length() > 0 ? spec.vocabulary : 0) &&
              cpu::AllFinite({state.logits().data(), static_cast<size_t>(state.logits_size())}),
          "logits");
  const proto::SessionState::Sampling& sampling = state.sampling();
  require(
      sampling.bias_tokens_size() == sampling.bias_values_size() && sampling.draws() <= kMaxDraws,
      "sampler");
  const int64_t decoder_start =
      state.source_length() > 0 ? state.source_length() : sequence.size() - 1;
  const int64_t most_generated = sequence.size() - (spec.has_encoder() ? decoder_start + 1 : 0);
  require(within(state.answer().length(), most_generated) &&
              within(state.answer().finish(), static_cast<int32_t>(Finish::kJsonComplete)),
          "answer");
  CheckUtf8(state.answer().held_text(), "its answer");
}

void WritePages(const Sequence& sequence, KvStore& store, FrameWriter& frames) {
  std::string bytes(store.layout().page_bytes, '\0');
  const std::span<std::byte> page = std::as_writable_bytes(std::span(bytes));
  sequence.ForEachPage([&](const KvPage& held, int64_t positions) {
    store.Read(held, page);
    // The rest may be another session's, or what a rewind took back.
    store.layout().ClearFrom(positions, page.data());
    for (int64_t first = 0; first < std::ssize(bytes); first += kPagePartBytes) {
      frames.Write(std::string_view(bytes).substr(first, kPagePartBytes));
    }
  });
}

KvPage ReadPage(FrameReader& frames, KvStore& store, std::string& bytes) {
  const int64_t size = store.layout().page_bytes;
  for (bytes.clear(); std::ssize(bytes) < size;) bytes += frames.Read(kPagePartBytes);
  if (std::ssize(bytes) != size) Fail(Code::kInvalidArgument, "a KV page has the wrong size");
  return store.PageFrom(std::as_bytes(std::span(bytes)));
}

bool MergeState(std::string_view bytes, proto::SessionState& state) {
  const auto take_stop_string = [&](int number, std::string_view text) -> std::optional<bool> {
    if (number != proto::SessionState::Sampling::kStopStringsFieldNumber) return std::nullopt;
    AddItem(*state.mutable_sampling()->mutable_stop_strings(), text);
    return true;
  };
  return MergeFields(bytes, state, [&](int number, std::string_view part) -> std::optional<bool> {
    if (number != proto::SessionState::kSamplingFieldNumber) return std::nullopt;
    return MergeFields(part, *state.mutable_sampling(), take_stop_string);
  });
}

}  // namespace

void Session::Save(const Path& path) const {
  proto::SessionState state;
  state.mutable_tokens()->Assign(tokens().begin(), tokens().end());
  const Sequence::Extent extent = sequence_.extent();
  state.set_source_length(extent.source_length);
  state.set_cached(extent.cached);
  state.set_freed_pages(extent.freed_pages);
  if (logits_length_ > 0) state.mutable_logits()->Assign(logits_.begin(), logits_.end());
  state.set_logits_length(logits_length_);
  state.set_ends_in_text(ends_in_text_);
  state.set_owes_space(owes_space_);
  StoreSampler(sampler_, *state.mutable_sampling());
  if (answer_) {
    const Answer::Record record = answer_->record();
    proto::SessionState::Answer& answer = *state.mutable_answer();
    answer.set_length(record.length);
    answer.set_finish(static_cast<int32_t>(record.finish));
    answer.set_chat_request(record.chat_request);
    answer.set_held_text(record.held_text.value_or(""));
  }
  const std::string state_bytes = state.SerializeAsString();
  proto::SnapshotHeader header = HeaderFor(*model_);
  header.set_state_bytes(std::ssize(state_bytes));

  WriteFileAtomically(path, [&](AppendBytes append) {
    FrameWriter frames(append);
    frames.Write(header.SerializeAsString());
    frames.Write(state_bytes);
    WritePages(sequence_, model_->kv(), frames);
  });
}

void Session::Restore(const Path& path) try {
  const File file(path);
  FrameReader frames(file);
  const proto::SnapshotHeader header = ReadHeader(file, frames, *model_);
  proto::SessionState state;
  if (!MergeState(frames.Read(std::min(header.state_bytes(), kMaxStateBytes)), state)) {
    Fail(Code::kInvalidArgument, "its state cannot be read");
  }
  Sequence restored(model_->spec(), model_->kv(), sequence_.options());
  restored.Append({state.tokens().data(), static_cast<size_t>(state.tokens_size())});
  CheckState(state, restored, model_->spec());

  SamplingSettings settings = SettingsFrom(state.sampling());
  Complete(settings);
  Sampler sampler(std::move(settings));
  sampler.Resume({state.sampling().seed(), state.sampling().draws()});
  std::unique_ptr<Answer> answer;
  if (state.has_answer()) {
    const proto::SessionState::Answer& saved = state.answer();
    answer = Answer::Replay(*model_, sampler.settings(),
                            restored.tokens().subspan(state.source_length()),
                            {saved.length(), static_cast<Finish>(saved.finish()),
                             saved.chat_request(), saved.held_text()});
  }
  std::string page_bytes;
  restored.Restore(ExtentOf(state), [&] { return ReadPage(frames, model_->kv(), page_bytes); });
  frames.ExpectEnd();

  // In place, since the application may hold a view of the logits.
  logits_.reserve(state.logits_size());
  // Nothing below can fail.
  if (state.logits_length() > 0) logits_.assign(state.logits().begin(), state.logits().end());
  logits_length_ = state.logits_length();
  sequence_ = std::move(restored);
  reopen_at_.reset();
  ends_in_text_ = state.ends_in_text();
  owes_space_ = state.owes_space();
  sampler_ = std::move(sampler);
  answer_ = std::move(answer);
  cancelled = false;
} catch (const Error& error) {
  if (error.code() != Code::kInvalidArgument) throw;
  Fail(Code::kBadFile, "{} is not a valid saved session: {}", path.string(), error.what());
}

}  // namespace mx
