// `mx run --batch`: JSON Lines in, and JSON Lines out in the same order.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "terminal.h"

namespace mx::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxNesting = 64;

struct Request {
  // "in.jsonl, line 3"
  std::string place;
  std::optional<std::string> text;
  std::vector<int32_t> ids;
  std::optional<int64_t> max_tokens;
  // JSON that is copied to the result, or empty.
  std::string label;
};

// A data frame writes 8 as 8.0 once its column has a gap.
int32_t WholeNumber(const Json& value, const std::string& what) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number < 0 || number > INT32_MAX || number != std::floor(number)) {
    throw std::runtime_error(what + " must be a whole number, not " + value.dump());
  }
  return static_cast<int32_t>(number);
}

// Null counts as absent, and other keys are the data set's own.
void ReadField(const std::string& key, const Json& value, Request& request) {
  if (value.is_null()) return;
  if (key == "prompt") {
    if (!value.is_string()) throw std::runtime_error("\"prompt\" must be a string");
    request.text = value.get<std::string>();
  } else if (key == "ids") {
    if (!value.is_array()) throw std::runtime_error("\"ids\" must be a list");
    for (const Json& id : value) request.ids.push_back(WholeNumber(id, "an id"));
  } else if (key == "max_tokens") {
    request.max_tokens = WholeNumber(value, "\"max_tokens\"");
  } else if (key == "id") {
    request.label = value.dump();
  }
}

// As it is written, since a double would lose the digits of one that is wider than 64 bits.
std::string NumberAfter(const std::string& line, size_t key_end) {
  const size_t start = line.find_first_of("-0123456789", key_end);
  return line.substr(start, line.find_first_not_of("+-.0123456789eE", start) - start);
}

void ParseLine(const std::string& line, Request& request) {
  std::istringstream input(line);
  std::map<std::string, size_t> key_ends;
  const Json value = Json::parse(input, [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > kMaxNesting) throw std::runtime_error("it is nested too deeply");
    if (depth != 1 || event != Json::parse_event_t::key) return true;
    if (!key_ends.emplace(parsed.get<std::string>(), input.tellg()).second) {
      throw std::runtime_error("it has the key " + parsed.dump() + " twice");
    }
    return true;
  });
  if (value.is_string()) return ReadField("prompt", value, request);
  if (!value.is_object()) throw std::runtime_error("it must be a JSON object or string");
  for (const auto& [key, field] : value.items()) ReadField(key, field, request);
  if (value.value("id", Json()).is_number()) request.label = NumberAfter(line, key_ends["id"]);
  if (request.text.has_value() == !request.ids.empty()) {
    std::string keys;
    for (const auto& [key, field] : value.items()) keys += " " + Json(key).dump();
    throw std::runtime_error(R"(it must have either "prompt" or "ids"; its keys are:)" + keys);
  }
}

// The whole file is checked before the model loads.
std::vector<Request> ReadRequests(const std::string& file) {
  std::istringstream lines(ReadTextFile(file));
  std::vector<Request> requests;
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    Request& request = requests.emplace_back();
    request.place = file + ", line " + std::to_string(number);
    try {
      ParseLine(line, request);
    } catch (const Json::parse_error& error) {
      throw std::runtime_error(request.place + ": not JSON, at byte " + std::to_string(error.byte) +
                               "; each line must be one whole JSON value, in UTF-8");
    } catch (const std::exception& error) {
      throw std::runtime_error(request.place + ": " + error.what());
    }
  }
  return requests;
}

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
              const std::vector<Request>& requests)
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
    const Request& request = requests_[index];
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
      std::cout << next.mapped() << '\n' << std::flush;
      ++written_;
    }
  }

  const Model& model_;
  const RunArguments& arguments_;
  const std::vector<Request>& requests_;
  std::map<mx_session*, Running> running_;
  Queue queue_;
  std::map<int64_t, std::string> finished_;
  std::vector<std::string> failures_;
  int64_t started_ = 0;
  int64_t written_ = 0;
};

}  // namespace

void RunBatch(const ModelArguments& model_arguments, const RunArguments& arguments) {
  const auto requests = model_arguments.ReadInput([&] { return ReadRequests(arguments.batch); });
  std::vector<std::string> failures;
  model_arguments.Use([&](const Model& model) {
    failures = BatchRunner(model, arguments, requests.get()).Run();
    if (!arguments.profile.empty()) model.GetProfile().Write(arguments.profile);
  });
  if (failures.empty()) return;
  throw std::runtime_error(std::to_string(failures.size()) + " of " +
                           std::to_string(requests.get().size()) + " prompts failed; " +
                           failures[0]);
}

}  // namespace mx::cli
