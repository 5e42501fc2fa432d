#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/row_math.h"
#include "base/error.h"

namespace mx {
namespace {

bool EndsInSpace(std::string_view text) {
  return !text.empty() && std::string_view(" \t\r\n").find(text.back()) != std::string_view::npos;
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
  cancelled = false;
  if (ids.empty()) return;
  StartAnswer();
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
    Fail(Code::kInvalidArgument, "cannot rewind to ", length, " tokens: the session has ",
         sequence_.size());
  }
  cancelled = false;
  if (length == sequence_.size()) return;
  const int64_t still_generated = std::max<int64_t>(0, generated_ - (sequence_.size() - length));
  sequence_.Truncate(length);
  if (length < logits_length_) logits_length_ = 0;
  ends_in_text_ = ends_in_text_ && length > 0;
  owes_space_ = false;
  StartAnswer();
  generated_ = still_generated;
  if (generated_ == 0 || !model_->has_tokenizer()) return;

  // Replaying the answer brings back the text that was being held at that point.
  const std::span<const int32_t> context = sequence_.decoder_tokens();
  stream_.emplace(*model_->tokenizer(), context.first(context.size() - generated_));
  for (const int32_t id : tokens().last(generated_)) {
    std::string shown;
    stream_->Push(id, shown);
    stop_strings_.Filter(shown);
  }
}

// The source as the encoder gets it: text ends with EOS, as in training.
std::vector<int32_t> Session::EndedSource() const {
  const ModelSpec& spec = model_->spec();
  if (!spec.has_encoder()) {
    Fail(Code::kUnsupported, "a ", spec.family->model_type, " model has no encoder");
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
  Sequence source(spec, model_->backend(), /*traces=*/false);
  source.Append(EndedSource());
  source.EndSourceAt(source.size());
  embedding_.resize(source.size() * spec.hidden_size);
  reopen_at_.reset();
  first_wanted_position = 0;
  StartClock();
  sequence = &source;
  try {
    model_->scheduler().Run(*this);
  } catch (...) {
    failure = Failure::FromCurrentException();
  }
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
    Fail(Code::kNumeric, embedding ? "the encoder's outputs" : "the logits", " at position ",
         position, " are not finite: the weights may be damaged",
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

void Session::ThrowIfFailed() {
  if (!failure) return;
  if (failure->code() == Code::kCancelled) cancelled = false;
  AbandonStep();
  failure->Throw();
}

void Session::Evaluate() {
  RequireInput();
  Prepare(sequence_.size() - 1, /*reuse_logits=*/true);
  model_->scheduler().Run(*this);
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
  const std::span<const int32_t> context = sequence_.decoder_tokens();
  if (!stream_ && model_->has_tokenizer()) stream_.emplace(*model_->tokenizer(), context);
  const int32_t id = sampler_.Sample(logits_, context, generated_);
  owes_space_ = false;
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
