#include "runtime/answer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace mx {

Answer::Answer(const Model& model, const SamplingSettings& settings,
               std::span<const int32_t> context, std::optional<ChatTurn> turn)
    : turn_(std::move(turn)),
      end_tokens_(settings.stop_tokens),
      stop_strings_(settings.stop_strings) {
  if (turn_) {
    const std::vector<int32_t>& ends = turn_->prompt.end_of_turn;
    end_tokens_.insert(end_tokens_.end(), ends.begin(), ends.end());
  }
  const std::shared_ptr<const Schema>& schema =
      turn_ && turn_->schema ? turn_->schema : settings.schema;
  if (schema) constraint_.emplace(schema, model.token_index(), end_tokens_);
  // JSON that was asked for is the content, whatever it looks like.
  const bool parsed = turn_ && (!schema || turn_->must_call_tool());
  if (!parsed && model.has_tokenizer()) {
    stream_.emplace(*model.tokenizer(), turn_ ? std::span<const int32_t>() : context);
  }
}

std::unique_ptr<Answer> Answer::Replay(const Model& model, const SamplingSettings& settings,
                                       std::span<const int32_t> tokens, const Record& record) {
  std::optional<ChatTurn> turn;
  if (!record.chat_request.empty()) turn.emplace(*model.chat_format(), record.chat_request);
  auto answer = std::make_unique<Answer>(
      model, settings, tokens.first(tokens.size() - record.length), std::move(turn));
  Shown unused;
  for (const int32_t id : tokens.last(record.length)) {
    const Finish ending = answer->length_ + 1 == record.length ? record.finish : Finish::kNone;
    if (answer->constraint_ && ending == Finish::kNone) answer->constraint_->Accept(id);
    answer->Take(id, ending, unused);
  }
  answer->finish_ = record.finish;
  if (record.held_text) answer->stop_strings_.Hold(*record.held_text);
  return answer;
}

Answer::Record Answer::record() const {
  return {length_, finish_, turn_ ? turn_->request : "", stop_strings_.held()};
}

void Answer::SetStopStrings(StopStrings stop_strings) {
  stop_strings.Hold(stop_strings_.held());
  stop_strings_ = std::move(stop_strings);
}

int32_t Answer::Extend(FunctionRef<int32_t(Constraint*)> choose, Finish limit, Shown& shown) {
  const int64_t length = length_;
  std::string held = stop_strings_.held();
  try {
    const int32_t id = choose(constraint_ ? &*constraint_ : nullptr);
    Push(id, limit, shown);
    return id;
  } catch (...) {
    length_ = length;
    finish_ = Finish::kNone;
    stop_strings_.Hold(std::move(held));
    spoiled_ = true;
    throw;
  }
}

void Answer::Push(int32_t id, Finish limit, Shown& shown) {
  Finish ending = limit;
  if (std::ranges::count(end_tokens_, id) > 0) {
    ending = Finish::kStopToken;
  } else if (constraint_) {
    constraint_->Accept(id);
    if (constraint_->MustEnd()) ending = Finish::kJsonComplete;
  }
  Take(id, ending, shown);
  const bool ended_itself = finish_ == Finish::kStopToken || finish_ == Finish::kJsonComplete;
  if (ended_itself && turn_ && !stream_ && turn_->prompt.parser->has_tool_calls()) {
    finish_ = Finish::kToolCalls;
  }
}

void Answer::Take(int32_t id, Finish ending, Shown& shown) {
  ++length_;
  Decode(id, ending, shown);
  finish_ = stop_strings_.Filter(shown.text) ? Finish::kStopString : ending;
  if (finish_ != Finish::kNone) stop_strings_.Flush(shown.text);
  if (turn_) reply_content_ += shown.text;
}

void Answer::Decode(int32_t id, Finish ending, Shown& shown) {
  shown.text.clear();
  shown.reasoning.clear();
  const bool has_text = ending == Finish::kNone || std::ranges::count(end_tokens_, id) == 0;
  if (stream_) {
    if (has_text) stream_->Push(id, shown.text);
    if (ending != Finish::kNone) stream_->Flush(shown.text);
  } else if (turn_) {
    const auto show = [&](const ReplyDelta& delta) {
      shown.text += delta.content;
      shown.reasoning += delta.reasoning;
    };
    if (has_text) show(turn_->prompt.parser->Push(id));
    if (ending != Finish::kNone) show(turn_->prompt.parser->Finish());
  }
}

std::string Answer::Message() const {
  if (stream_) return WithContent(R"({"role": "assistant"})", reply_content_);
  std::string message = turn_->prompt.parser->Message();
  const bool withheld = finish_ == Finish::kStopString || !stop_strings_.held().empty();
  return withheld ? WithContent(message, reply_content_) : message;
}

}  // namespace mx
