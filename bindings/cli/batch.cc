// `mx run --batch`: JSON Lines in, and JSON Lines out in the same order.
#include <algorithm>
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
  // Copied to the result.
  std::optional<Json> label;
};

int32_t WholeNumber(const Json& value, const std::string& what) {
  if (!value.is_number_unsigned() || value > INT32_MAX) {
    throw std::runtime_error(what + " must be a whole number, not " + value.dump());
  }
  return value.get<int32_t>();
}

void ReadField(const std::string& key, const Json& value, Request& request) {
  if (key == "prompt") {
    if (!value.is_string()) throw std::runtime_error("\"prompt\" must be a string");
    request.text = value.get<std::string>();
  } else if (key == "ids") {
    if (!value.is_array()) throw std::runtime_error("\"ids\" must be a list");
    for (const Json& id : value) request.ids.push_back(WholeNumber(id, "an id"));
  } else if (key == "max_tokens") {
    if (!value.is_null()) request.max_tokens = WholeNumber(value, "\"max_tokens\"");
  } else if (key == "id") {
    request.label = value;
  } else {
    throw std::runtime_error("the key " + Json(key).dump() +
                             " is not one of prompt, ids, max_tokens and id");
  }
}

void ParseLine(const std::string& line, Request& request) {
  std::vector<std::string> keys;
  const Json value = Json::parse(line, [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > kMaxNesting) throw std::runtime_error("it is nested too deeply");
    if (depth != 1 || event != Json::parse_event_t::key) return true;
    if (std::ranges::count(keys, parsed.get<std::string>()) > 0) {
      throw std::runtime_error("it has the key " + parsed.dump() + " twice");
    }
    keys.push_back(parsed.get<std::string>());
    return true;
  });
  if (value.is_string()) return ReadField("prompt", value, request);
  if (!value.is_object()) throw std::runtime_error("it must be a JSON object or string");
  for (const auto& [key, field] : value.items()) ReadField(key, field, request);
  if (request.text.has_value() == !request.ids.empty()) {
    throw std::runtime_error(R"(it must have either "prompt" or "ids")");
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
  BatchRunner(const Model& model, const RunArguments& arguments, std::vector<Request> requests)
      : model_(model),
        arguments_(arguments),
        requests_(std::move(requests)),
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
    Json result = Json::object();
    if (requests_[index].label) result["id"] = *requests_[index].label;
    result.update(fields);
    finished_[index] = result.dump();
  }

  void WriteFinished() {
    while (const auto next = finished_.extract(written_)) {
      std::cout << next.mapped() << '\n' << std::flush;
      ++written_;
    }
  }

  const Model& model_;
  const RunArguments& arguments_;
  std::vector<Request> requests_;
  std::map<mx_session*, Running> running_;
  Queue queue_;
  std::map<int64_t, std::string> finished_;
  std::vector<std::string> failures_;
  int64_t started_ = 0;
  int64_t written_ = 0;
};

}  // namespace

void RunBatch(const ModelArguments& model_arguments, const RunArguments& arguments) {
  std::vector<Request> requests = ReadRequests(arguments.batch);
  const int64_t count = std::ssize(requests);
  std::vector<std::string> failures;
  model_arguments.Use([&](const Model& model) {
    failures = BatchRunner(model, arguments, std::move(requests)).Run();
    if (!arguments.profile.empty()) model.GetProfile().Write(arguments.profile);
  });
  if (failures.empty()) return;
  throw std::runtime_error(std::to_string(failures.size()) + " of " + std::to_string(count) +
                           " prompts failed; " + failures[0]);
}

}  // namespace mx::cli
