#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/chat_turn.h"
#include "runtime/model.h"
#include "runtime/sampler.h"
#include "text/stop_strings.h"
#include "text/text_stream.h"

namespace mx {

// The values are those of mx_finish.
enum class Finish : int32_t {
  kNone = 0,
  kStopToken = 1,
  kStopString = 2,
  kMaxTokens = 3,
  kContextFull = 4,
  kToolCalls = 5,
  kJsonComplete = 6,
};

// What one token lets the application show.
struct Shown {
  std::string text;
  std::string reasoning;
};

// The tokens that a session has generated since its last input: what they show, what may follow
// them, and whether they have ended.
class Answer {
 public:
  // With the tokens and the settings, all that an answer is made from.
  struct Record {
    int64_t length = 0;
    Finish finish = Finish::kNone;
    std::string chat_request;
    // What stop strings hold back. Unset: whatever follows from the tokens.
    std::optional<std::string> held_text;
  };

  // It goes on from `context`.
  Answer(const Model& model, const SamplingSettings& settings, std::span<const int32_t> context,
         std::optional<ChatTurn> turn = std::nullopt);
  // The answer that ends `tokens`.
  static std::unique_ptr<Answer> Replay(const Model& model, const SamplingSettings& settings,
                                        std::span<const int32_t> tokens, const Record& record);

  Record record() const;
  int64_t length() const { return length_; }
  Finish finish() const { return finish_; }
  bool is_reply() const { return turn_.has_value(); }

  void SetStopStrings(StopStrings stop_strings);
  // Chooses a token and takes it. `limit` is the one that it reaches, if any. A failure spoils the
  // answer: only its record is then right, and is as it was.
  int32_t Extend(FunctionRef<int32_t(Constraint*)> choose, Finish limit, Shown& shown);
  bool spoiled() const { return spoiled_; }
  // A reply so far, as JSON.
  std::string Message() const;

 private:
  void Push(int32_t id, Finish limit, Shown& shown);
  void Take(int32_t id, Finish ending, Shown& shown);
  void Decode(int32_t id, Finish ending, Shown& shown);

  std::optional<ChatTurn> turn_;
  std::vector<int32_t> end_tokens_;
  std::optional<Constraint> constraint_;
  // Unset if there is no tokenizer, or if the turn's parser gives the text.
  std::optional<TextStream> stream_;
  StopStrings stop_strings_;
  int64_t length_ = 0;
  Finish finish_ = Finish::kNone;
  std::string reply_content_;
  bool spoiled_ = false;
};

}  // namespace mx
