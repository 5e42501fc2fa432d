#include "api/conversions.h"
#include "api/edge.h"
#include "api/handles.h"

using namespace mx;
using namespace mx::api;

namespace {

template <class Body>
mx_error* WithSession(mx_session* session, const Body& body) {
  return Guard([&] {
    const Session::Claim claim(Require(session, "session").session);
    body(*claim.get());
  });
}

}  // namespace

mx_error* mx_session_create(mx_model* model, const mx_session_options* options,
                            mx_session** session) {
  return Guard([&] {
    mx_session*& out = Require(session, "session");
    const mx_session_options given = ReadStruct(options, "mx_session_options");
    auto created = std::make_shared<Session>(
        Require(model, "model").model,
        SequenceOptions{given.trace_routing != 0, given.tenant != nullptr ? given.tenant : ""});
    created->SetSampling(ToSampling(given.sampling, created->model()));
    out = new mx_session{std::move(created), given.user_data};
  });
}

mx_error* mx_session_fork(mx_session* session, void* user_data, mx_session** fork) {
  return WithSession(session, [&](Session& s) {
    mx_session*& out = Require(fork, "fork");
    out = new mx_session{s.Fork(), user_data};
  });
}

mx_error* mx_session_save(mx_session* session, const char* path) {
  return WithSession(session, [&](Session& s) { s.Save(Name(path, "path")); });
}

mx_error* mx_session_restore(mx_session* session, const char* path) {
  return WithSession(session, [&](Session& s) { s.Restore(Name(path, "path")); });
}

mx_error* mx_session_get_info(mx_session* session, mx_session_info* info) {
  return WithSession(session, [&](Session& s) {
    Output(info, "info")
        .Write({.struct_size = sizeof(mx_session_info),
                .tokens = std::ssize(s.tokens()),
                .answer_tokens = s.answer_length(),
                .reused_tokens = s.reused_tokens()});
  });
}

void mx_session_free(mx_session* session) { FreeAtHome(session); }

mx_error* mx_session_set_sampling(mx_session* session, const mx_sampling* sampling) {
  return WithSession(session, [&](Session& s) { s.SetSampling(ToSampling(sampling, s.model())); });
}

mx_error* mx_session_set_timeout(mx_session* session, int64_t milliseconds) {
  return WithSession(session, [&](Session& s) {
    if (milliseconds < 0) Fail(Code::kInvalidArgument, "the timeout is negative");
    s.SetTimeout(milliseconds > 0 ? std::optional(FromMilliseconds(milliseconds)) : std::nullopt);
  });
}

mx_error* mx_session_append_text(mx_session* session, const char* text, int64_t length,
                                 uint32_t flags) {
  return WithSession(
      session, [&](Session& s) { s.AppendText(Text(text, length, "text"), ToTextOptions(flags)); });
}

mx_error* mx_session_append_ids(mx_session* session, const int32_t* ids, int64_t count) {
  return WithSession(session, [&](Session& s) { s.AppendIds(Array(ids, count, "ids")); });
}

mx_error* mx_session_set_chat(mx_session* session, const char* text, int64_t length) {
  return WithSession(session, [&](Session& s) { s.SetChat(Text(text, length, "text")); });
}

mx_error* mx_session_get_reply(mx_session* session, mx_buffer** message) {
  return WithSession(session, [&](Session& s) {
    mx_buffer*& out = Require(message, "message");
    out = NewBuffer(s.Reply());
  });
}

mx_error* mx_session_end_source(mx_session* session, int32_t first_id) {
  return WithSession(session, [&](Session& s) {
    s.EndSource(first_id >= 0 ? std::optional(first_id) : std::nullopt);
  });
}

mx_error* mx_session_embed(mx_session* session, int32_t pooling, mx_buffer** values) {
  return WithSession(session, [&](Session& s) {
    mx_buffer*& out = Require(values, "values");
    const std::vector<float> embedding =
        s.Embed(CheckedEnum(pooling, MX_POOLING_NONE, "pooling") == MX_POOLING_MEAN);
    out = NewBuffer(std::as_bytes(std::span(embedding)));
  });
}

mx_error* mx_session_step(mx_session* session, mx_token* token) {
  return WithSession(session, [&](Session& s) {
    const Output out(token, "token");
    out.Write(ToToken(s.Step()));
  });
}

mx_error* mx_session_evaluate(mx_session* session) {
  return WithSession(session, [](Session& s) { s.Evaluate(); });
}

mx_error* mx_session_score(mx_session* session, const int32_t* ids, int64_t count,
                           float* logprobs) {
  return WithSession(session, [&](Session& s) {
    const std::span<float> out = Array(logprobs, count, "logprobs");
    std::ranges::copy(s.Score(Array(ids, count, "ids")), out.begin());
  });
}

mx_error* mx_session_get_logits(mx_session* session, const float** logits, int64_t* count) {
  return WithSession(session, [&](Session& s) {
    Require(count, "count");
    Require(logits, "logits") = s.Logits().data();
    *count = std::ssize(s.Logits());
  });
}

mx_error* mx_session_get_top_logprobs(mx_session* session, int64_t count, int32_t* ids,
                                      float* logprobs) {
  return WithSession(session, [&](Session& s) {
    const std::span<int32_t> out_ids = Array(ids, count, "ids");
    const std::span<float> out_logprobs = Array(logprobs, count, "logprobs");
    const std::vector<Candidate> best = s.TopLogprobs(count);
    std::ranges::transform(best, out_ids.begin(), &Candidate::token);
    std::ranges::transform(best, out_logprobs.begin(), &Candidate::score);
  });
}

mx_error* mx_session_get_tokens(mx_session* session, const int32_t** ids, int64_t* count) {
  return WithSession(session, [&](Session& s) {
    Require(count, "count");
    Require(ids, "ids") = s.tokens().data();
    *count = std::ssize(s.tokens());
  });
}

mx_error* mx_session_rewind(mx_session* session, int64_t length) {
  return WithSession(session, [&](Session& s) { s.Rewind(length); });
}

void mx_session_cancel(mx_session* session) {
  if (session != nullptr) session->session->Cancel();
}

mx_error* mx_session_get_trace(mx_session* session, int64_t position, int64_t count,
                               int32_t* experts, float* weights) {
  return WithSession(session, [&](Session& s) {
    const std::span<int32_t> out_experts = Array(experts, count, "experts");
    const std::span<float> out_weights = Array(weights, count, "weights");
    const std::span<const Choice> choices = s.Trace(position);
    if (count != std::ssize(choices)) {
      Fail(Code::kInvalidArgument, "count is {}, but a token has {} choices", count,
           choices.size());
    }
    std::ranges::transform(choices, out_experts.begin(), &Choice::expert);
    std::ranges::transform(choices, out_weights.begin(), &Choice::weight);
  });
}

mx_error* mx_queue_create(mx_model* model, int64_t capacity, mx_queue** queue) {
  return Guard([&] {
    mx_queue*& out = Require(queue, "queue");
    out = new mx_queue{CompletionQueue(Require(model, "model").model, capacity)};
  });
}

mx_error* mx_queue_submit(mx_queue* queue, mx_session* const* sessions, int64_t count) {
  return Guard([&] {
    std::vector<Submission> submissions;
    for (mx_session* session : Array(sessions, count, "sessions")) {
      submissions.push_back({Require(session, "a session").session, {session, session->user_data}});
    }
    Require(queue, "queue").queue.Submit(submissions);
  });
}

mx_error* mx_queue_wait(mx_queue* queue, int64_t milliseconds, mx_completion* completion,
                        mx_token* token) {
  return Guard([&] {
    const Output out_completion(completion, "completion");
    const Output out_token(token, "token");
    const std::optional<Completion> done =
        Require(queue, "queue")
            .queue.Wait(Clock::now() +
                        FromMilliseconds(milliseconds < 0 ? INT64_MAX : milliseconds));
    if (!done) return out_completion.Write({});
    if (!done->failure) out_token.Write(ToToken(done->token));
    out_completion.Write({.struct_size = sizeof(mx_completion),
                          .session = static_cast<mx_session*>(done->tag.handle),
                          .user_data = done->tag.user_data,
                          .error = done->failure ? NewError(*done->failure) : nullptr});
  });
}

void mx_queue_free(mx_queue* queue) { FreeAtHome(queue); }
