#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "runtime/answer.h"
#include "runtime/model.h"
#include "runtime/sampler.h"
#include "runtime/scheduler.h"
#include "runtime/sequence.h"

namespace mx {

struct Token {
  int32_t id = 0;
  float logprob = 0;
  Finish finish = Finish::kNone;
  // Both are NUL-terminated, and valid until the session's next step.
  std::string_view text;
  std::string_view reasoning;
};

struct TextOptions {
  // Unset: if the session is empty, and the tokenizer starts sequences with one.
  std::optional<bool> add_bos;
  bool parse_control = false;
};

// One sequence, and how its next tokens are chosen. Apart from Cancel and Close, its methods are
// for whoever holds its Claim.
class Session final : public Job {
 public:
  // Sole use of a session, which it keeps alive. Fails if someone else has that.
  class Claim {
   public:
    explicit Claim(std::shared_ptr<Session> session);
    Claim(Claim&&) = default;
    Claim& operator=(Claim&& other) noexcept;
    ~Claim();

    Session* operator->() const { return session_.get(); }
    Session* get() const { return session_.get(); }

   private:
    std::shared_ptr<Session> session_;
  };

  Session(std::shared_ptr<Model> model, SequenceOptions options);
  ~Session();

  // A session in the same state, which shares this one's KV pages.
  std::shared_ptr<Session> Fork() const;
  void Save(const Path& path) const;
  // Changes nothing if it fails.
  void Restore(const Path& path);

  const Model& model() const { return *model_; }
  std::span<const int32_t> tokens() const { return sequence_.tokens(); }
  std::span<const Choice> Trace(int64_t position) const { return sequence_.Trace(position); }

  int64_t answer_length() const { return answer_ ? answer_->length() : 0; }
  int64_t reused_tokens() const { return sequence_.reused(); }

  void SetSampling(SamplingSettings settings);
  void SetTimeout(std::optional<Clock::duration> timeout) { timeout_ = timeout; }

  void AppendIds(std::span<const int32_t> ids);
  void AppendText(std::string_view text, TextOptions options);
  void Rewind(int64_t length);

  // Replaces the tokens with a conversation, whose reply the next steps give.
  void SetChat(std::string_view request);
  std::string Reply() const;

  // With no `first_id`, the decoder starts with the checkpoint's own.
  void EndSource(std::optional<int32_t> first_id);
  // The encoder's output for each token of the source, or their mean.
  std::vector<float> Embed(bool pooled);

  void Evaluate();
  // Appends the ids, and gives the log-probability of each after all that precede it.
  std::vector<float> Score(std::span<const int32_t> ids);
  Token Step();

  // The two halves of Step, for running the job elsewhere in between.
  void BeginStep();
  Token EndStep();
  // In place of EndStep, if the job was not run or nobody wants its token.
  void AbandonStep();

  // From the last position that was run.
  std::span<const float> Logits() const;
  std::vector<Candidate> TopLogprobs(int64_t count) const;

  void Cancel() { cancelled = true; }
  // The application has let go of the session, so nothing more is to be reported of it.
  void Close();
  bool closed() const { return closed_; }
  // While a finished step waits in a queue, closing the session frees its KV cache at once.
  void Park();
  // Returns false if the session has been closed.
  bool Unpark() { return parked_.exchange(false) && !closed_; }

 private:
  void TakeOutput(int64_t position, std::span<const float> values) override;
  std::vector<int32_t> EndedSource() const;
  // Ends the source if it is open, in a way that AbandonStep undoes.
  void RequireInput();
  void StartClock();
  void Prepare(int64_t first_wanted, bool reuse_logits);
  void RunJob() noexcept;
  void ThrowIfFailed();
  Token ChooseToken();
  std::unique_ptr<Answer> ReplayAnswer(const SamplingSettings& settings) const;
  void Truncate(int64_t length);
  // Checks them against the model, and compiles their schema.
  void Complete(SamplingSettings& settings) const;

  std::shared_ptr<Model> model_;
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> parked_ = false;
  std::optional<Clock::duration> timeout_;

  Sequence sequence_;
  // The length of a source that the running job has ended.
  std::optional<int64_t> reopen_at_;
  bool ends_in_text_ = false;
  // The tokenizer dropped the white space at the end of that text.
  bool owes_space_ = false;
  std::vector<float> embedding_;
  std::vector<float> logits_;
  // How many tokens `logits_` follows; zero if it is not valid.
  int64_t logits_length_ = 0;
  std::vector<float> scores_;

  Sampler sampler_;
  // Null after input, until the next step. One that has finished stays until then too.
  std::unique_ptr<Answer> answer_;
  Shown shown_;
};

}  // namespace mx
