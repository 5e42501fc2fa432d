// Sequences of API calls. Each takes three bytes: which call, on which session, and an argument.
#include <algorithm>
#include <cmath>
#include <vector>

#include "fuzz/small_models.h"

namespace mx::fuzz {
namespace {

class Caller {
 public:
  Caller(mx_model* model, mx_model* reference) : model_(model), reference_(reference) {
    for (int slot = 0; slot < std::ssize(sessions_); ++slot) Reopen(sessions_[slot], slot);
    Succeeds(mx_queue_create(model, 2, &queue_));
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;

  ~Caller() {
    for (mx_session* session : sessions_) mx_session_free(session);
    mx_queue_free(queue_);
    mx_model_usage usage = MX_INIT(mx_model_usage);
    Succeeds(mx_model_get_usage(model_, &usage));
    Require(usage.sessions == 0 && usage.kv_bytes == usage.prefix_cache_bytes, "all is given back");
  }

  void Make(uint8_t call, uint8_t slot, uint8_t argument) {
    mx_session*& session = sessions_[slot % sessions_.size()];
    const std::vector<int32_t> before = TokensOf(session);
    mx_error* error = Call(static_cast<char>(call), session, argument);
    Require(Succeeds(error) || TokensOf(session) == before, "a failure changes no token");
  }

 private:
  template <class Item, size_t kCount>
  static Item Pick(uint8_t choice, const Item (&items)[kCount]) {
    return items[choice % kCount];
  }

  static std::vector<int32_t> TokensOf(mx_session* session) {
    const int32_t* ids = nullptr;
    int64_t count = 0;
    Succeeds(mx_session_get_tokens(session, &ids, &count));
    return {ids, ids + count};
  }

  static std::vector<float> LogitsOf(mx_session* session) {
    const float* logits = nullptr;
    int64_t count = 0;
    Succeeds(mx_session_get_logits(session, &logits, &count));
    return {logits, logits + count};
  }

  // The largest counts reach past the vocabulary.
  static std::vector<int32_t> Ids(uint8_t count) {
    std::vector<int32_t> ids(count);
    for (int32_t i = 0; i < count; ++i) ids[i] = 3 + i * 3 / 2;
    return ids;
  }

  mx_error* Reopen(mx_session*& session, uint8_t choice) {
    mx_session_free(session);
    mx_session_options options = MX_INIT(mx_session_options);
    options.trace_routing = choice % 3 == 2 ? 1 : 0;
    options.tenant = choice > 200 ? "other" : nullptr;
    return mx_session_create(model_, &options, &session);
  }

  static mx_error* SetSampling(mx_session* session, uint8_t choice) {
    const mx_string stop = {"the", 3};
    const int32_t favourite =
        Pick(choice, {test::kEos, test::Letter('t'), test::kFirstByte + 0xC3, -1, 9});
    const float bias = Pick(choice, {0.F, 5.F, 50.F, -INFINITY, NAN, 0.F, 0.F});
    mx_sampling sampling = MX_INIT(mx_sampling);
    sampling.seed = choice + 1;
    sampling.temperature = Pick(choice, {0.F, 1.F, 1e-30F});
    sampling.top_k = choice / 64;
    sampling.top_p = Pick(choice / 8, {0.F, 0.5F});
    sampling.presence_penalty = Pick(choice / 16, {0.F, 2.F});
    sampling.max_tokens = choice / 32 % 4;
    sampling.bias_tokens = sampling.stop_tokens = &favourite;
    sampling.bias_values = &bias;
    sampling.bias_count = 1;
    sampling.stop_token_count = choice / 128;
    sampling.stop_strings = &stop;
    sampling.stop_string_count = choice % 2;
    sampling.json_schema =
        Pick<const char*>(choice / 2, {nullptr, nullptr, "{}", R"({"const": "é"})"});
    return mx_session_set_sampling(session, &sampling);
  }

  // Whatever has happened to a session, its logits follow from its tokens.
  mx_error* EvaluateAndCompare(mx_session* session) {
    mx_model_info info = MX_INIT(mx_model_info);
    Succeeds(mx_model_get_info(model_, &info));
    mx_error* error = mx_session_evaluate(session);
    if (error != nullptr || info.encoder_layers > 0) return error;
    const std::vector<int32_t> ids = TokensOf(session);
    mx_session* fresh = nullptr;
    Succeeds(mx_session_create(reference_, nullptr, &fresh));
    Succeeds(mx_session_append_ids(fresh, ids.data(), std::ssize(ids)));
    Succeeds(mx_session_evaluate(fresh));
    Require(LogitsOf(fresh) == LogitsOf(session), "the logits are those of a fresh session");
    mx_session_free(fresh);
    return nullptr;
  }

  mx_error* Remap(uint8_t choice) {
    mx_expert_map* map = nullptr;
    const int32_t expert = choice % 5;
    Succeeds(mx_expert_map_create(&map));
    Succeeds(mx_expert_map_place(map, nullptr, 0, &expert, 1,
                                 Pick(choice, {+"cpu:0", +"disk", +"cpu:0,disk", +"cpu:7"})));
    mx_error* error = mx_set_expert_map(model_, map);
    mx_expert_map_free(map);
    return error;
  }

  // These give a result that is not looked at.
  static mx_error* Read(char call, mx_session* session, uint8_t argument) {
    std::vector<int32_t> ids(argument);
    std::vector<float> values(argument);
    mx_buffer* buffer = nullptr;
    mx_error* error =
        call == 'R'   ? mx_session_get_reply(session, &buffer)
        : call == 'E' ? mx_session_embed(session, argument % 3, &buffer)
        : call == 'T' ? mx_session_get_trace(session, argument - 4, std::min<int>(argument, 2),
                                             ids.data(), values.data())
                      : mx_session_get_top_logprobs(session, argument, ids.data(), values.data());
    mx_buffer_free(buffer);
    return error;
  }

  mx_error* Call(char call, mx_session*& session, uint8_t argument) {
    const std::vector<int32_t> ids = Ids(argument);
    std::vector<float> logprobs(argument);
    mx_token token = MX_INIT(mx_token);
    mx_completion done = MX_INIT(mx_completion);
    mx_session* fork = nullptr;
    switch (call) {
      case 'o':
        return Reopen(session, argument);
      case 'a':
        return mx_session_append_ids(session, ids.data(), argument);
      case 't':
        return mx_session_append_text(
            session, Pick(argument, {+"", +"the a ", +"é</s>", +"\xC3", +" "}), -1, argument / 32);
      case 'c':
        return mx_session_set_chat(
            session,
            Pick(
                argument,
                {+R"([{"role": "user", "content": "Hi"}])", +"[]",
                 +R"({"messages": [{"role": "user", "content": "Hi there"}], "tool_choice": "required",
                "tools": [{"type": "function", "function": {"name": "f"}}]})"}),
            -1);
      case 'p':
        return SetSampling(session, argument);
      case 's':
        return mx_session_step(session, &token);
      case 'e':
        return EvaluateAndCompare(session);
      case 'l':
        return mx_session_score(session, ids.data(), argument, logprobs.data());
      case 'r':
        return mx_session_rewind(session, std::ssize(TokensOf(session)) - argument);
      case 'n':
        return mx_session_end_source(session, argument * 2 - 100);
      case 'x':
        mx_session_cancel(session);
        return nullptr;
      case 'f':
        if (!Succeeds(mx_session_fork(session, nullptr, &fork))) return nullptr;
        mx_session_free(std::exchange(sessions_[argument % sessions_.size()], fork));
        return nullptr;
      case 'S':
        saved_ = Succeeds(mx_session_save(session, SnapshotPath().c_str())) || saved_;
        return nullptr;
      case 'L':
        if (!saved_) return nullptr;
        if (mx_error* error = mx_session_restore(session, SnapshotPath().c_str())) {
          Require(mx_error_code(error) == MX_ERROR_BUSY, mx_error_message(error));
          return error;
        }
        return nullptr;
      case 'q':
        return mx_queue_submit(queue_, &session, 1);
      case 'w':
        Succeeds(mx_queue_wait(queue_, -1, &done, &token));
        Succeeds(done.error);
        return nullptr;
      case 'Q':
        mx_queue_free(queue_);
        return mx_queue_create(model_, 2, &queue_);
      case 'm':
        return Remap(argument);
      default:
        return Read(call, session, argument);
    }
  }

  static std::string SnapshotPath() {
    static const test::TempFolder folder;
    return folder / "session";
  }

  mx_model* model_;
  mx_model* reference_;
  std::array<mx_session*, 3> sessions_{};
  mx_queue* queue_ = nullptr;
  bool saved_ = false;
};

}  // namespace

MX_FUZZ_TARGET(calls, bytes) {
  constexpr size_t kMostCalls = 60;
  static const SmallModels models(/*prefix_cache_bytes=*/1 << 15);
  static const SmallModels references(/*prefix_cache_bytes=*/-1);
  if (bytes.empty()) return;
  const auto choice = static_cast<uint8_t>(bytes[0]);
  Caller caller(models[choice], references[choice]);
  bytes = bytes.substr(1, 3 * kMostCalls);
  for (; bytes.size() >= 3; bytes.remove_prefix(3)) caller.Make(bytes[0], bytes[1], bytes[2]);
}

}  // namespace mx::fuzz
