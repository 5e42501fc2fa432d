// `mx run --batch`: JSON Lines in, and JSON Lines out in the same order.
#include <format>
#include <iostream>
#include <map>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "batch_file.h"
#include "commands.h"
#include "terminal.h"

namespace mx::cli {
namespace {

using Json = nlohmann::ordered_json;

const char* FinishName(mx_finish finish) {
  switch (finish) {
    case MX_FINISH_STOP_TOKEN:
    case MX_FINISH_STOP_STRING:
    case MX_FINISH_JSON_COMPLETE:
      return "stop";
    case MX_FINISH_CONTEXT_FULL:
      return "context";
    default:
      return "length";
  }
}

// Keeps a number of requests going, and starts the next as soon as one ends.
class BatchRunner {
 public:
  BatchRunner(const Model& model, const RunArguments& arguments,
              const std::vector<BatchRequest>& requests)
      : model_(model),
        arguments_(arguments),
        requests_(requests),
        queue_(model, arguments.parallel) {}

  // Returns a message for each request that failed.
  std::vector<std::string> Run() {
    ProgressBar bar("generating");
    while (written_ < std::ssize(requests_) && std::cout) {
      if (!OutputIsTerminal()) bar.Show(written_, std::ssize(requests_));
      StartMore();
      if (const std::optional<Completion> done = queue_.Wait()) Advance(*done);
      WriteFinished();
    }
    return failures_;
  }

 private:
  struct Running {
    Session session;
    int64_t index;
    std::string text;
    std::vector<int32_t> ids;
  };

  void StartMore() {
    for (; started_ < std::ssize(requests_) && std::ssize(running_) < arguments_.parallel;
         ++started_) {
      try {
        Start(started_);
      } catch (const Error& error) {
        Fail(started_, error);
      }
    }
  }

  void Start(int64_t index) {
    const BatchRequest& request = requests_[index];
    RunArguments own = arguments_;
    if (request.max_tokens) own.max_tokens = request.max_tokens;
    Running running = {Session(model_), index, {}, {}};
    own.SetSampling(running.session);
    if (request.text) running.session.Append(*request.text, own.prompt.text_flags());
    running.session.Append(request.ids);
    if (own.max_tokens == 0) return Succeed(running, MX_FINISH_MAX_TOKENS);
    queue_.Submit(running.session);
    mx_session* handle = running.session.get();
    running_.emplace(handle, std::move(running));
  }

  void Advance(const Completion& done) {
    Running& running = running_.at(done.session);
    if (done.error) {
      Fail(running.index, *done.error);
    } else {
      running.text += done.token.text;
      running.ids.push_back(done.token.id);
      if (done.token.finish == MX_FINISH_NONE) return queue_.Submit(running.session);
      Succeed(running, done.token.finish);
    }
    running_.erase(done.session);
  }

  void Succeed(const Running& running, mx_finish finish) {
    Finish(running.index,
           {{"text", running.text}, {"ids", running.ids}, {"finish", FinishName(finish)}});
  }

  void Fail(int64_t index, const Error& error) {
    failures_.push_back(requests_[index].place + ": " + error.what());
    Finish(index, {{"error", error.what()}});
  }

  void Finish(int64_t index, const Json& fields) {
    const std::string& label = requests_[index].label;
    finished_[index] = fields.dump().insert(1, label.empty() ? "" : "\"id\":" + label + ",");
  }

  void WriteFinished() {
    while (const auto next = finished_.extract(written_)) {
      std::cout << ForOutput(next.mapped()) << '\n' << std::flush;
      ++written_;
    }
  }

  const Model& model_;
  const RunArguments& arguments_;
  const std::vector<BatchRequest>& requests_;
  std::map<mx_session*, Running> running_;
  Queue queue_;
  std::map<int64_t, std::string> finished_;
  std::vector<std::string> failures_;
  int64_t started_ = 0;
  int64_t written_ = 0;
};

}  // namespace

void RunBatch(const ModelArguments& model_arguments, const RunArguments& arguments) {
  const auto requests = model_arguments.ReadInput([&] { return ReadBatchFile(arguments.batch); });
  std::vector<std::string> failures;
  model_arguments.Use([&](const Model& model) {
    failures = BatchRunner(model, arguments, requests.get()).Run();
    if (!arguments.profile.empty()) model.GetProfile().Write(arguments.profile);
  });
  if (failures.empty()) return;
  throw std::runtime_error(std::format("{} of {} prompts failed; {}", failures.size(),
                                       requests.get().size(), failures[0]));
}

}  // namespace mx::cli
