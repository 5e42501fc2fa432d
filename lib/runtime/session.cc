#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/row_math.h"
#include "base/error.h"

namespace mx {

Session::Claim::Claim(std::shared_ptr<Session> session) : session_(std::move(session)) {
  if (session_->claimed_.exchange(true)) {
    Fail(Code::kBusy, "the session is in use by another thread, or has a step in a queue");
  }
}

Session::Claim& Session::Claim::operator=(Claim&& other) noexcept {
  std::swap(session_, other.session_);
  return *this;
}

Session::Claim::~Claim() {
  if (session_) session_->claimed_ = false;
}

Session::Session(std::shared_ptr<Model> model, bool traces_routing)
    : model_(std::move(model)),
      sequence_(model_->spec(), model_->backend(), traces_routing),
      sampler_(model_->default_sampling()) {
  sequence = &sequence_;
}

void Session::Close() {
  closed_ = true;
  Cancel();
  if (parked_.exchange(false)) sequence_.Truncate(0);
}

void Session::Park() {
  parked_ = true;
  if (closed_ && parked_.exchange(false)) sequence_.Truncate(0);
}

void Session::SetSampling(SamplingSettings settings) {
  settings.Check(model_->spec());
  if (!settings.stop_strings.empty()) model_->tokenizer();
  StopStrings stop_strings(settings.stop_strings);
  stop_strings.TakeOver(stop_strings_);
  sampler_ = Sampler(std::move(settings));
  stop_strings_ = std::move(stop_strings);
}

void Session::StartAnswer() {
  generated_ = 0;
  stream_.reset();
  stop_strings_.Clear();
}

void Session::AppendIds(std::span<const int32_t> ids) {
  // The ids may be a view of this session's own tokens.
  sequence_.Append(std::vector(ids.begin(), ids.end()));
  if (!ids.empty()) StartAnswer();
  cancelled = false;
}

void Session::AppendText(std::string_view text, TextOptions options) {
  const Tokenizer& tokenizer = *model_->tokenizer();
  const bool add_bos = options.add_bos.value_or(tokens().empty() && tokenizer.adds_bos());
  const bool continues = !add_bos && !tokens().empty() && !tokenizer.piece(tokens().back()).control;
  AppendIds(tokenizer.Encode(text, {add_bos, options.parse_control, continues}));
}

void Session::Rewind(int64_t length) {
  if (length < 0 || length > sequence_.size()) {
    Fail(Code::kInvalidArgument, "cannot rewind to ", length, " tokens: the session has ",
         sequence_.size());
  }
  cancelled = false;
  if (length == sequence_.size()) return;
  const int64_t still_generated = std::max<int64_t>(0, generated_ - (sequence_.size() - length));
  sequence_.Truncate(length);
  if (length < logits_length_) logits_length_ = 0;
  StartAnswer();
  generated_ = still_generated;
  if (generated_ == 0 || !model_->has_tokenizer()) return;

  // Replaying the answer brings back the text that was being held at that point.
  stream_.emplace(*model_->tokenizer(), tokens().first(length - generated_));
  for (const int32_t id : tokens().last(generated_)) {
    std::string shown;
    stream_->Push(id, shown);
    stop_strings_.Filter(shown);
  }
}

void Session::Prepare(int64_t first_wanted, bool reuse_logits) {
  if (!reuse_logits || logits_length_ != sequence_.size()) sequence_.RerunFrom(first_wanted);
  first_wanted_position = first_wanted;
  deadline = timeout_ ? Clock::now() + *timeout_ : Clock::time_point::max();
}

void Session::TakeLogits(int64_t position, std::span<const float> logits) {
  if (!cpu::AllFinite(logits)) {
    const bool narrow_kv = model_->blueprint().options.kv == KvType::kF16;
    Fail(Code::kNumeric, "the logits at position ", position, " are not finite: the weights may be",
         " damaged", narrow_kv ? ", or may need an f32 KV cache" : "");
  }
  if (position + 1 < sequence_.size()) {
    scores_[position - first_wanted_position] = logits[tokens()[position + 1]] - LogSumExp(logits);
    return;
  }
  logits_.assign(logits.begin(), logits.end());
  logits_length_ = sequence_.size();
}

void Session::ThrowIfFailed() {
  if (!failure) return;
  if (failure->code() == Code::kCancelled) cancelled = false;
  failure->Throw();
}

void Session::Evaluate() {
  if (tokens().empty()) Fail(Code::kInvalidArgument, "the session is empty; append input first");
  Prepare(sequence_.size() - 1, /*reuse_logits=*/true);
  model_->scheduler().Run(*this);
  ThrowIfFailed();
}

std::vector<float> Session::Score(std::span<const int32_t> ids) {
  const int64_t length = sequence_.size();
  if (length == 0) {
    Fail(Code::kInvalidArgument, "the session is empty, so the first id has nothing to follow");
  }
  scores_.resize(ids.size());
  sequence_.Append(std::vector(ids.begin(), ids.end()));
  try {
    Prepare(length - 1, /*reuse_logits=*/false);
    model_->scheduler().Run(*this);
    ThrowIfFailed();
  } catch (...) {
    sequence_.Truncate(length);
    if (length < logits_length_) logits_length_ = 0;
    throw;
  }
  if (!ids.empty()) StartAnswer();
  return std::move(scores_);
}

Token Session::Step() {
  BeginStep();
  model_->scheduler().Run(*this);
  return EndStep();
}

void Session::BeginStep() {
  if (tokens().empty()) Fail(Code::kInvalidArgument, "the session is empty; append input first");
  sequence_.CheckRoomFor(1);
  Prepare(sequence_.size() - 1, /*reuse_logits=*/true);
}

Token Session::EndStep() {
  ThrowIfFailed();
  if (!stream_ && model_->has_tokenizer()) stream_.emplace(*model_->tokenizer(), tokens());
  const int32_t id = sampler_.Sample(logits_, tokens(), generated_);
  sequence_.Append({&id, 1});
  ++generated_;
  const Finish finish = Emit(id);
  if (finish != Finish::kNone) generated_ = 0;
  return {id, logits_[id] - LogSumExp(logits_), finish, text_};
}

// Puts in `text_` what can be shown after this token, and says whether the answer ends with it.
Finish Session::Emit(int32_t id) {
  const SamplingSettings& settings = sampler_.settings();
  Finish finish = Finish::kNone;
  if (sequence_.size() == model_->spec().context_length) finish = Finish::kContextFull;
  if (settings.max_tokens > 0 && generated_ >= settings.max_tokens) finish = Finish::kMaxTokens;
  if (std::ranges::count(settings.stop_tokens, id) > 0) finish = Finish::kStopToken;

  text_.clear();
  if (!stream_) return finish;
  if (finish != Finish::kStopToken) stream_->Push(id, text_);
  if (finish != Finish::kNone) stream_->Flush(text_);
  if (stop_strings_.Filter(text_)) return Finish::kStopString;
  if (finish != Finish::kNone) stop_strings_.Flush(text_);
  return finish;
}

std::span<const float> Session::Logits() const {
  if (logits_length_ == 0) {
    Fail(Code::kInvalidArgument, "the session has no logits; step, evaluate or score first");
  }
  return logits_;
}

std::vector<Candidate> Session::TopLogprobs(int64_t count) const {
  if (count > model_->spec().vocabulary) {
    Fail(Code::kInvalidArgument, "count is ", count, ", but the vocabulary has only ",
         model_->spec().vocabulary, " tokens");
  }
  std::vector<Candidate> best;
  FindBest(Logits(), count, best);
  const float normalizer = LogSumExp(logits_);
  for (Candidate& candidate : best) candidate.score -= normalizer;
  return best;
}

}  // namespace mx
