// A header-only C++20 wrapper: handles that free themselves, and exceptions for errors.
// Each method is the function of <mx/mx.h> with the like name, where it is documented.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <mx/mx.h>

namespace mx {
// Keeps these names apart from the library's own in a static link.
inline namespace v0 {

class Error : public std::runtime_error {
 public:
  explicit Error(const mx_error& error)
      : std::runtime_error(mx_error_message(&error)), code_(mx_error_code(&error)) {}
  mx_code code() const { return code_; }

 private:
  mx_code code_;
};

// Takes over the result of a C call, and throws if it is an error.
inline void Check(mx_error* error) {
  const std::unique_ptr<mx_error, void (*)(mx_error*)> owned(error, mx_error_free);
  if (owned) throw Error(*owned);
}

namespace detail {

template <class Raw, void (*kFree)(Raw*)>
class Handle {
 public:
  explicit Handle(Raw* raw) : raw_(raw, kFree) {}
  Raw* get() const { return raw_.get(); }

 private:
  std::unique_ptr<Raw, void (*)(Raw*)> raw_;
};

// Calls a function whose last parameter receives a value.
template <class Value, class Function, class... Arguments>
Value Get(Function function, Arguments... arguments) {
  Value value{};
  if constexpr (requires { value.struct_size; }) value.struct_size = sizeof value;
  Check(function(arguments..., &value));
  return value;
}

template <class Container>
Container Take(mx_buffer* buffer) {
  using Item = typename Container::value_type;
  const Handle<mx_buffer, mx_buffer_free> owner(buffer);
  const auto* first = static_cast<const Item*>(mx_buffer_data(buffer));
  const size_t count = mx_buffer_size(buffer) / sizeof(Item);
  return Container(first, first + count);
}

template <class Function, class... Arguments>
std::string GetString(Function function, Arguments... arguments) {
  return Take<std::string>(Get<mx_buffer*>(function, arguments...));
}

// Runs `body` with the options' callback set to `progress`. What that throws comes out here.
template <class Options, class Progress, class Body>
auto WithProgress(Options& options, const Progress& progress, Body body) {
  struct Call {
    const Progress& progress;
    std::exception_ptr thrown;
  } call = {progress, nullptr};
  if (progress) {
    options.progress_user_data = &call;
    options.progress = [](void* data, int64_t done, int64_t total) -> int32_t {
      Call& self = *static_cast<Call*>(data);
      try {
        return self.progress(done, total) ? 0 : 1;
      } catch (...) {
        self.thrown = std::current_exception();
        return 1;
      }
    };
  }
  try {
    return body();
  } catch (const Error&) {
    if (call.thrown) std::rethrow_exception(call.thrown);
    throw;
  }
}

inline std::vector<mx_device_info> Devices(const mx_model* model) {
  std::vector<mx_device_info> devices(Get<int64_t>(mx_device_count, model));
  for (int64_t i = 0; i < std::ssize(devices); ++i) {
    devices[i] = Get<mx_device_info>(mx_device_get_info, model, i);
  }
  return devices;
}

}  // namespace detail

inline std::string_view Version() { return mx_version(); }

inline int64_t ParseSize(const std::string& text) {
  return detail::Get<int64_t>(mx_parse_size, text.c_str());
}

inline std::vector<mx_device_info> AvailableDevices() { return detail::Devices(nullptr); }

inline void RegisterBackend(const mx_backend& backend) { Check(mx_backend_register(&backend)); }

// Returns the plugin's kind of device.
inline std::string LoadBackend(const std::string& path) {
  return detail::Get<const char*>(mx_backend_load, path.c_str());
}

struct BackendReport {
  std::string text;
  int64_t failures = 0;
};

inline BackendReport CheckBackend(const std::string& device,
                                  mx_weights weights = MX_WEIGHTS_STORED) {
  mx_buffer* text = nullptr;
  const auto failures = detail::Get<int64_t>(mx_backend_check, device.c_str(), weights, &text);
  return {detail::Take<std::string>(text), failures};
}

class Tokenizer : public detail::Handle<mx_tokenizer, mx_tokenizer_free> {
 public:
  using Handle::Handle;
  explicit Tokenizer(const std::string& path)
      : Handle(detail::Get<mx_tokenizer*>(mx_tokenizer_load, path.c_str())) {}

  std::vector<int32_t> Encode(std::string_view text, uint32_t flags = 0) const {
    return detail::Take<std::vector<int32_t>>(
        detail::Get<mx_buffer*>(mx_tokenizer_encode, get(), text.data(), std::ssize(text), flags));
  }
  std::vector<int32_t> EncodeChat(std::string_view request) const {
    return detail::Take<std::vector<int32_t>>(detail::Get<mx_buffer*>(
        mx_tokenizer_encode_chat, get(), request.data(), std::ssize(request)));
  }
  std::string Decode(std::span<const int32_t> ids) const {
    return detail::GetString(mx_tokenizer_decode, get(), ids.data(), std::ssize(ids));
  }
};

class ExpertMap : public detail::Handle<mx_expert_map, mx_expert_map_free> {
 public:
  // Unset means all.
  using Indices = std::optional<std::vector<int32_t>>;

  using Handle::Handle;
  ExpertMap() : Handle(detail::Get<mx_expert_map*>(mx_expert_map_create)) {}

  static ExpertMap Parse(std::string_view bytes) {
    return ExpertMap(
        detail::Get<mx_expert_map*>(mx_expert_map_parse, bytes.data(), std::ssize(bytes)));
  }
  static ExpertMap Read(const std::string& path) {
    return ExpertMap(detail::Get<mx_expert_map*>(mx_expert_map_read, path.c_str()));
  }

  void Place(const Indices& layers, const Indices& experts, const std::string& devices) {
    // An empty vector's null pointer would mean all.
    static constexpr int32_t kNone = 0;
    const auto data = [](const Indices& list) -> const int32_t* {
      if (!list) return nullptr;
      return list->empty() ? &kNone : list->data();
    };
    Check(mx_expert_map_place(get(), data(layers), layers ? std::ssize(*layers) : 0, data(experts),
                              experts ? std::ssize(*experts) : 0, devices.c_str()));
  }
  std::string Lookup(int32_t layer, int32_t expert) const {
    return detail::GetString(mx_expert_map_lookup, get(), layer, expert);
  }
  std::string Serialize(mx_format format) const {
    return detail::GetString(mx_expert_map_serialize, get(), format);
  }
  void Write(const std::string& path) const { Check(mx_expert_map_write(get(), path.c_str())); }
};

struct Plan {
  ExpertMap map;
  mx_plan_report report;
};

class Profile : public detail::Handle<mx_profile, mx_profile_free> {
 public:
  using Handle::Handle;

  static Profile Parse(std::string_view bytes) {
    return Profile(detail::Get<mx_profile*>(mx_profile_parse, bytes.data(), std::ssize(bytes)));
  }
  static Profile Read(const std::string& path) {
    return Profile(detail::Get<mx_profile*>(mx_profile_read, path.c_str()));
  }

  mx_profile_info Info() const { return detail::Get<mx_profile_info>(mx_profile_get_info, get()); }
  mx_layer_statistics Layer(int64_t index) const {
    return detail::Get<mx_layer_statistics>(mx_profile_get_layer, get(), index);
  }
  std::vector<int64_t> Pairs(int64_t index) const {
    std::vector<int64_t> tokens(Info().experts * Info().experts);
    Check(mx_profile_get_pairs(get(), index, std::ssize(tokens), tokens.data()));
    return tokens;
  }
  mx_device_statistics Device(int64_t index) const {
    return detail::Get<mx_device_statistics>(mx_profile_get_device, get(), index);
  }
  std::string Serialize(mx_format format) const {
    return detail::GetString(mx_profile_serialize, get(), format);
  }
  void Write(const std::string& path) const { Check(mx_profile_write(get(), path.c_str())); }

  Plan PlanExpertMap(const mx_plan_options& options = MX_INIT(mx_plan_options)) const {
    mx_expert_map* map = nullptr;
    const auto report = detail::Get<mx_plan_report>(mx_plan_expert_map, get(), &options, &map);
    return {ExpertMap(map), report};
  }
};

class Model : public detail::Handle<mx_model, mx_model_free> {
 public:
  // Returns false to cancel. What it throws cancels too, and comes out of the constructor.
  using Progress = std::function<bool(int64_t done_bytes, int64_t total_bytes)>;

  explicit Model(const std::string& path,
                 const mx_model_options& options = MX_INIT(mx_model_options),
                 const Progress& progress = {})
      : Handle(Load(options, progress, mx_model_load, path.c_str())) {}

  Model(int descriptor, int64_t offset, int64_t length,
        const mx_model_options& options = MX_INIT(mx_model_options), const Progress& progress = {})
      : Handle(Load(options, progress, mx_model_load_descriptor, descriptor, offset, length)) {}

  static mx_model_info Inspect(const std::string& path,
                               const mx_model_options& options = MX_INIT(mx_model_options)) {
    return detail::Get<mx_model_info>(mx_model_inspect, path.c_str(), &options);
  }

  mx_model_info Info() const { return detail::Get<mx_model_info>(mx_model_get_info, get()); }
  mx_model_usage Usage() const { return detail::Get<mx_model_usage>(mx_model_get_usage, get()); }
  Tokenizer GetTokenizer() const {
    return Tokenizer(detail::Get<mx_tokenizer*>(mx_model_get_tokenizer, get()));
  }
  std::vector<mx_device_info> Devices() const { return detail::Devices(get()); }

  void WaitForRanks() const { Check(mx_model_wait_for_ranks(get())); }

  void SetExpertMap(const ExpertMap& map) const { Check(mx_set_expert_map(get(), map.get())); }
  ExpertMap GetExpertMap() const {
    return ExpertMap(detail::Get<mx_expert_map*>(mx_get_expert_map, get()));
  }
  Profile GetProfile(bool reset = false) const {
    return Profile(detail::Get<mx_profile*>(mx_model_get_profile, get(), reset ? 1 : 0));
  }
  void ResetStatistics() const { Check(mx_model_reset_statistics(get())); }

 private:
  template <class... Arguments>
  static mx_model* Load(mx_model_options options, const Progress& progress, Arguments... load) {
    return detail::WithProgress(options, progress,
                                [&] { return detail::Get<mx_model*>(load..., &options); });
  }
};

inline void Quantize(const std::string& path, const std::string& output_path,
                     mx_quantize_options options = MX_INIT(mx_quantize_options),
                     const Model::Progress& progress = {}) {
  detail::WithProgress(options, progress,
                       [&] { Check(mx_quantize(path.c_str(), output_path.c_str(), &options)); });
}

struct Token {
  Token() = default;
  explicit Token(const mx_token& token)
      : id(token.id),
        logprob(token.logprob),
        text(token.text, token.text_length),
        finish(static_cast<mx_finish>(token.finish)),
        reasoning(token.reasoning, token.reasoning_length) {}

  int32_t id = 0;
  float logprob = 0;
  std::string text;
  mx_finish finish = MX_FINISH_NONE;
  std::string reasoning;
};

// Ids with their log-probabilities, or experts with their weights.
struct Ranking {
  explicit Ranking(int64_t count) : ids(count), values(count) {}

  std::vector<int32_t> ids;
  std::vector<float> values;
};

class Session : public detail::Handle<mx_session, mx_session_free> {
 public:
  explicit Session(const Model& model,
                   const mx_session_options& options = MX_INIT(mx_session_options))
      : Handle(detail::Get<mx_session*>(mx_session_create, model.get(), &options)),
        choices_per_token_(model.Info().sparse_layers * model.Info().experts_per_token) {}

  Session Fork(void* user_data = nullptr) const {
    return {detail::Get<mx_session*>(mx_session_fork, get(), user_data), choices_per_token_};
  }
  void Save(const std::string& path) const { Check(mx_session_save(get(), path.c_str())); }
  void Restore(const std::string& path) { Check(mx_session_restore(get(), path.c_str())); }
  mx_session_info Info() const { return detail::Get<mx_session_info>(mx_session_get_info, get()); }

  void SetSampling(const mx_sampling& sampling) {
    Check(mx_session_set_sampling(get(), &sampling));
  }
  void SetTimeout(std::chrono::milliseconds limit) {
    Check(mx_session_set_timeout(get(), limit.count()));
  }
  void Append(std::string_view text, uint32_t flags = 0) {
    Check(mx_session_append_text(get(), text.data(), std::ssize(text), flags));
  }
  void Append(std::span<const int32_t> ids) {
    Check(mx_session_append_ids(get(), ids.data(), std::ssize(ids)));
  }
  void SetChat(std::string_view request) {
    Check(mx_session_set_chat(get(), request.data(), std::ssize(request)));
  }
  std::string Reply() const { return detail::GetString(mx_session_get_reply, get()); }
  void EndSource(int32_t first_id = -1) { Check(mx_session_end_source(get(), first_id)); }
  void Rewind(int64_t length) { Check(mx_session_rewind(get(), length)); }
  void Cancel() const { mx_session_cancel(get()); }

  Token Step() { return Token(detail::Get<mx_token>(mx_session_step, get())); }
  void Evaluate() { Check(mx_session_evaluate(get())); }
  std::vector<float> Embed(mx_pooling pooling = MX_POOLING_MEAN) {
    return detail::Take<std::vector<float>>(
        detail::Get<mx_buffer*>(mx_session_embed, get(), pooling));
  }
  std::vector<float> Score(std::span<const int32_t> ids) {
    std::vector<float> logprobs(ids.size());
    Check(mx_session_score(get(), ids.data(), std::ssize(ids), logprobs.data()));
    return logprobs;
  }

  std::span<const float> Logits() const { return View<float>(mx_session_get_logits); }
  std::span<const int32_t> Tokens() const { return View<int32_t>(mx_session_get_tokens); }
  Ranking TopLogprobs(int64_t count) const {
    Ranking top(count);
    Check(mx_session_get_top_logprobs(get(), count, top.ids.data(), top.values.data()));
    return top;
  }
  Ranking Trace(int64_t position) const {
    Ranking trace(choices_per_token_);
    Check(mx_session_get_trace(get(), position, choices_per_token_, trace.ids.data(),
                               trace.values.data()));
    return trace;
  }

 private:
  Session(mx_session* raw, int64_t choices_per_token)
      : Handle(raw), choices_per_token_(choices_per_token) {}

  template <class Item, class Function>
  std::span<const Item> View(Function function) const {
    const Item* first = nullptr;
    const auto count = detail::Get<int64_t>(function, get(), &first);
    return {first, static_cast<size_t>(count)};
  }

  int64_t choices_per_token_;
};

struct Completion {
  mx_session* session = nullptr;
  void* user_data = nullptr;
  Token token;
  std::optional<Error> error;
};

class Queue : public detail::Handle<mx_queue, mx_queue_free> {
 public:
  explicit Queue(const Model& model, int64_t capacity = 0)
      : Handle(detail::Get<mx_queue*>(mx_queue_create, model.get(), capacity)) {}

  void Submit(std::span<const Session> sessions) const {
    std::vector<mx_session*> handles;
    for (const Session& session : sessions) handles.push_back(session.get());
    Check(mx_queue_submit(get(), handles.data(), std::ssize(handles)));
  }
  void Submit(const Session& session) const { Submit({&session, 1}); }

  // Unset if the time ran out or no step is outstanding.
  std::optional<Completion> Wait(std::optional<std::chrono::milliseconds> limit = {}) const {
    mx_completion done = MX_INIT(mx_completion);
    const auto token =
        detail::Get<mx_token>(mx_queue_wait, get(), limit ? limit->count() : -1, &done);
    if (done.session == nullptr) return std::nullopt;
    const detail::Handle<mx_error, mx_error_free> error(done.error);
    if (done.error != nullptr)
      return Completion{done.session, done.user_data, {}, Error(*done.error)};
    return Completion{done.session, done.user_data, Token(token), std::nullopt};
  }
};

}  // namespace v0
}  // namespace mx
