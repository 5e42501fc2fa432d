#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/row_math.h"
#include "base/error.h"

namespace mx {
namespace {

bool EndsInSpace(std::string_view text) {
  return !text.empty() && std::string_view(" \t\r\n").contains(text.back());
}

std::vector<float> MeanRow(std::span<const float> rows, int64_t width) {
  std::vector<double> sums(width);
  for (int64_t i = 0; i < std::ssize(rows); ++i) sums[i % width] += rows[i];
  const double share = static_cast<double>(width) / static_cast<double>(rows.size());
  std::vector<float> mean(width);
  std::ranges::transform(sums, mean.begin(), [&](double sum) { return sum * share; });
  return mean;
}

}  // namespace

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

Session::Session(std::shared_ptr<Model> model, SequenceOptions options)
    : model_(std::move(model)),
      sequence_(model_->spec(), model_->kv(), std::move(options)),
      sampler_(model_->default_sampling()) {
  constexpr size_t kMaxTenantBytes = 256;
  if (const size_t size = sequence_.options().tenant.size(); size > kMaxTenantBytes) {
    Fail(Code::kInvalidArgument, "the tenant has {} bytes; the limit is {}", size, kMaxTenantBytes);
  }
  sequence = &sequence_;
  ++model_->open_sessions;
}

Session::~Session() { --model_->open_sessions; }

std::shared_ptr<Session> Session::Fork() const {
  auto fork = std::make_shared<Session>(model_, sequence_.options());
  fork->timeout_ = timeout_;
  fork->sequence_ = sequence_;
  fork->ends_in_text_ = ends_in_text_;
  fork->owes_space_ = owes_space_;
  fork->logits_ = logits_;
  fork->logits_length_ = logits_length_;
  const SamplingSettings& settings = sampler_.settings();
  fork->sampler_ = Sampler(settings);
  if (settings.seed) fork->sampler_.Resume(sampler_.draws());
  if (answer_) fork->answer_ = ReplayAnswer(settings);
  return fork;
}

std::unique_ptr<Answer> Session::ReplayAnswer(const SamplingSettings& settings) const {
  return Answer::Replay(*model_, settings, sequence_.decoder_tokens(), answer_->record());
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

void Session::Complete(SamplingSettings& settings) const {
  settings.Check(model_->spec());
  if (!settings.stop_strings.empty()) model_->tokenizer();
  if (settings.json_schema == sampler_.settings().json_schema) {
    settings.schema = sampler_.settings().schema;
  } else if (!settings.json_schema.empty()) {
    settings.schema = CompileSchema(settings.json_schema, "json_schema");
  }
  // What would fail the first step fails here instead.
  const Answer trial(*model_, settings, {});
}

void Session::SetSampling(SamplingSettings settings) {
  Complete(settings);
  const SamplingSettings& old = sampler_.settings();
  const bool same_schema = settings.schema == old.schema;
  const bool same_ends = settings.stop_tokens == old.stop_tokens;
  Sampler sampler(std::move(settings));
  if (answer_ && same_schema && same_ends) {
    answer_->SetStopStrings(StopStrings(sampler.settings().stop_strings));
  } else if (answer_ && (same_schema || answer_->length() == 0)) {
    answer_ = ReplayAnswer(sampler.settings());
  } else {
    answer_.reset();
  }
  sampler_ = std::move(sampler);
}

void Session::AppendIds(std::span<const int32_t> ids) {
  // The ids may be a view of this session's own tokens.
  sequence_.Append(std::vector(ids.begin(), ids.end()));
  cancelled = false;
  if (ids.empty()) return;
  answer_.reset();
  ends_in_text_ = owes_space_ = false;
}

void Session::AppendText(std::string_view text, TextOptions options) {
  const Tokenizer& tokenizer = *model_->tokenizer();
  const bool add_bos = options.add_bos.value_or(tokens().empty() && tokenizer.adds_bos());
  const auto last_piece = [&] { return tokenizer.piece(tokens().back()); };
  const bool continues = !add_bos && !tokens().empty() && !last_piece().control && !owes_space_;
  AppendIds(tokenizer.Encode(text, {add_bos, options.parse_control, continues}));
  ends_in_text_ = true;
  if (EndsInSpace(text) && !tokens().empty()) owes_space_ = !EndsInSpace(last_piece().bytes);
}

void Session::Rewind(int64_t length) {
  if (length < 0 || length > sequence_.size()) {
    Fail(Code::kInvalidArgument, "cannot rewind to {} tokens: the session has {}", length,
         sequence_.size());
  }
  cancelled = false;
  if (length == sequence_.size()) return;
  std::unique_ptr<Answer> rest;
  if (const int64_t kept = answer_length() - (sequence_.size() - length); kept >= 0) {
    const std::span<const int32_t> all = sequence_.decoder_tokens();
    rest = Answer::Replay(*model_, sampler_.settings(),
                          all.first(all.size() - (sequence_.size() - length)),
                          {kept, Finish::kNone, answer_->record().chat_request, std::nullopt});
  }
  Truncate(length);
  answer_ = std::move(rest);
  ends_in_text_ = ends_in_text_ && length > 0;
  owes_space_ = false;
}

void Session::Truncate(int64_t length) {
  sequence_.Truncate(length);
  if (length < logits_length_) logits_length_ = 0;
}

void Session::SetChat(std::string_view request) {
  const ModelSpec& spec = model_->spec();
  if (spec.has_encoder())
    Fail(Code::kUnsupported, "a {} model cannot chat", spec.family->model_type);
  ChatTurn turn(*model_->chat_format(), request);
  const std::vector<int32_t> ids = std::move(turn.prompt.ids);
  if (std::ssize(ids) >= spec.context_length) {
    Fail(Code::kContextFull,
         "the conversation has {} tokens, which leaves no room for a reply in the context of {}",
         ids.size(), spec.context_length);
  }
  for (const int32_t id : ids) spec.CheckToken(id);
  auto reply = std::make_unique<Answer>(*model_, sampler_.settings(), ids, std::move(turn));

  const int64_t common = std::ranges::mismatch(ids, tokens()).in1 - ids.begin();
  sequence_.Reserve(ids.size());
  Truncate(common);
  sequence_.Append(std::span(ids).subspan(common));
  cancelled = false;
  ends_in_text_ = owes_space_ = false;
  answer_ = std::move(reply);
}

std::string Session::Reply() const {
  if (!answer_ || !answer_->is_reply()) {
    Fail(Code::kInvalidArgument, "the session has no reply; give it a chat request first");
  }
  return answer_->spoiled() ? ReplayAnswer(sampler_.settings())->Message() : answer_->Message();
}

// The source as the encoder gets it: text ends with EOS, as in training.
std::vector<int32_t> Session::EndedSource() const {
  const ModelSpec& spec = model_->spec();
  if (!spec.has_encoder()) {
    Fail(Code::kUnsupported, "a {} model has no encoder", spec.family->model_type);
  }
  std::vector<int32_t> source(tokens().begin(), tokens().end());
  if (!sequence_.source_is_open()) {
    source.erase(source.end() - std::ssize(sequence_.decoder_tokens()), source.end());
  } else if (ends_in_text_ && !spec.end_tokens.empty() &&
             (source.empty() || source.back() != spec.end_tokens[0])) {
    source.push_back(spec.end_tokens[0]);
  }
  if (source.empty()) Fail(Code::kInvalidArgument, "the source is empty; append input first");
  return source;
}

void Session::EndSource(std::optional<int32_t> first_id) {
  std::vector<int32_t> ending = EndedSource();
  if (!sequence_.source_is_open()) {
    Fail(Code::kInvalidArgument, "the source has already ended; rewind into it to change it");
  }
  ending.erase(ending.begin(), ending.begin() + sequence_.size());
  ending.push_back(first_id.value_or(model_->spec().decoder_start));
  sequence_.Append(ending);
  sequence_.EndSourceAt(sequence_.size() - 1);
}

void Session::RequireInput() {
  reopen_at_.reset();
  if (sequence_.source_is_open()) {
    const int64_t length = sequence_.size();
    EndSource(std::nullopt);
    reopen_at_ = length;
  }
  if (tokens().empty()) Fail(Code::kInvalidArgument, "the session is empty; append input first");
}

void Session::AbandonStep() {
  if (!reopen_at_) return;
  sequence_.Truncate(*reopen_at_);
  reopen_at_.reset();
  logits_length_ = 0;
}

std::vector<float> Session::Embed(bool pooled) {
  const ModelSpec& spec = model_->spec();
  Sequence source(spec, model_->kv(), {});
  source.Append(EndedSource());
  source.EndSourceAt(source.size());
  embedding_.resize(source.size() * spec.hidden_size);
  reopen_at_.reset();
  first_wanted_position = 0;
  StartClock();
  sequence = &source;
  RunJob();
  sequence = &sequence_;
  std::vector<float> rows = std::exchange(embedding_, {});
  ThrowIfFailed();
  return pooled ? MeanRow(rows, spec.hidden_size) : rows;
}

void Session::StartClock() {
  deadline = timeout_ ? Clock::now() + *timeout_ : Clock::time_point::max();
}

void Session::Prepare(int64_t first_wanted, bool reuse_logits) {
  if (!reuse_logits || logits_length_ != sequence_.size()) sequence_.RerunFrom(first_wanted);
  first_wanted_position = first_wanted;
  StartClock();
}

void Session::TakeOutput(int64_t position, std::span<const float> values) {
  const bool embedding = sequence != &sequence_;
  if (!cpu::AllFinite(values)) {
    const bool narrow_kv = model_->blueprint().options.kv == KvType::kF16;
    Fail(Code::kNumeric, "{} at position {} are not finite: the weights may be damaged{}",
         embedding ? "the encoder's outputs" : "the logits", position,
         narrow_kv ? ", or may need an f32 KV cache" : "");
  }
  if (embedding) {
    std::ranges::copy(values, embedding_.begin() + position * std::ssize(values));
    return;
  }
  if (position + 1 < sequence_.size()) {
    scores_[position - first_wanted_position] = values[tokens()[position + 1]] - LogSumExp(values);
    return;
  }
  logits_.assign(values.begin(), values.end());
  logits_length_ = sequence_.size();
}

void Session::RunJob() noexcept {
  try {
    model_->scheduler().Run(*this);
  } catch (...) {
    failure = Failure::FromCurrentException();
  }
}

void Session::ThrowIfFailed() {
  if (!failure) return;
  if (failure->code() == Code::kCancelled) cancelled = false;
  // If a device was at fault, the pages that it spoiled must not reach other sessions.
  if (failure->code() == Code::kNumeric) model_->kv().prefixes().Forget(sequence_.options().tenant);
  AbandonStep();
  failure->Throw();
}

void Session::Evaluate() {
  RequireInput();
  Prepare(sequence_.size() - 1, /*reuse_logits=*/true);
  RunJob();
  ThrowIfFailed();
}

std::vector<float> Session::Score(std::span<const int32_t> ids) {
  // The ids may be a view of this session's own tokens.
  const std::vector<int32_t> copy(ids.begin(), ids.end());
  const int64_t length = sequence_.size();
  scores_.resize(ids.size());
  RequireInput();
  try {
    sequence_.Append(copy);
    Prepare(sequence_.size() - std::ssize(copy) - 1, /*reuse_logits=*/false);
    RunJob();
    ThrowIfFailed();
  } catch (...) {
    Truncate(length);
    throw;
  }
  if (!ids.empty()) answer_.reset();
  return std::move(scores_);
}

Token Session::Step() {
  BeginStep();
  RunJob();
  return EndStep();
}

void Session::BeginStep() {
  RequireInput();
  if (sequence_.size() == model_->spec().context_length) {
    const int64_t added = sequence_.size() - reopen_at_.value_or(sequence_.size());
    AbandonStep();
    sequence_.CheckRoomFor(added + 1);
  }
  Prepare(sequence_.size() - 1, /*reuse_logits=*/true);
}

Token Session::EndStep() {
  ThrowIfFailed();
  const Sampler::Draws draws = sampler_.draws();
  try {
    return ChooseToken();
  } catch (...) {
    if (sampler_.draws().made != draws.made) sampler_.Resume(draws);
    AbandonStep();
    throw;
  }
}

Token Session::ChooseToken() {
  sequence_.Reserve(sequence_.size() + 1);
  const std::span<const int32_t> context = sequence_.decoder_tokens();
  const SamplingSettings& settings = sampler_.settings();
  std::unique_ptr<Answer> fresh;
  if (!answer_ || answer_->finish() != Finish::kNone) {
    fresh = std::make_unique<Answer>(*model_, settings, context);
  } else if (answer_->spoiled()) {
    fresh = ReplayAnswer(settings);
  }
  Answer& answer = fresh ? *fresh : *answer_;

  Finish limit = Finish::kNone;
  if (sequence_.size() + 1 == model_->spec().context_length) limit = Finish::kContextFull;
  if (settings.max_tokens > 0 && answer.length() + 1 >= settings.max_tokens) {
    limit = Finish::kMaxTokens;
  }
  const auto sample = [&](Constraint* constraint) {
    return sampler_.Sample(logits_, context, answer.length(), constraint);
  };
  const int32_t id = answer.Extend(sample, limit, shown_);

  // Nothing below can fail.
  sequence_.Append({&id, 1});
  owes_space_ = false;
  if (fresh) answer_ = std::move(fresh);
  return {id, logits_[id] - LogSumExp(logits_), answer.finish(), shown_.text, shown_.reasoning};
}

std::span<const float> Session::Logits() const {
  if (logits_length_ == 0) {
    Fail(Code::kInvalidArgument, "the session has no logits; step, evaluate or score first");
  }
  return logits_;
}

std::vector<Candidate> Session::TopLogprobs(int64_t count) const {
  if (count > model_->spec().vocabulary) {
    Fail(Code::kInvalidArgument, "count is {}, but the vocabulary has only {} tokens", count,
         model_->spec().vocabulary);
  }
  std::vector<Candidate> best;
  FindBest(Logits(), count, best);
  const float normalizer = LogSumExp(logits_);
  for (Candidate& candidate : best) candidate.score -= normalizer;
  return best;
}

}  // namespace mx
