// The commands of `mx`, apart from the parsing of their arguments. A failure is an exception.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include <mx/mx.hpp>

namespace mx::cli {

struct RankArguments {
  // 0 leaves it to the launcher.
  std::optional<int32_t> count;
  std::string rendezvous;
  std::string network_interface;
  double timeout_seconds = 0;
};

struct ModelArguments {
  std::string path;
  mx_model_options options = MX_INIT(mx_model_options);
  std::string devices;
  std::string expert_map;
  std::string chat_template;  // its source
  std::string adapter;
  std::vector<std::string> plugins;
  RankArguments ranks;

  // Loads the model, with a progress bar on a terminal, and gives it to `command`. Ranks other
  // than the first serve their experts instead.
  void Use(const std::function<void(const Model&)>& command) const;
  mx_model_info Inspect() const;

  // Reads a command's input now, so that a mistake in it costs no load. Under a launcher it waits
  // for `get`, since only the first rank need have that input.
  template <class Read>
  auto ReadInput(Read read) const {
    auto input = std::async(std::launch::deferred, read).share();
    if (ranks.count != 0) input.get();
    return input;
  }

 private:
  // Also registers the plugins. The options point into `map`.
  mx_model_options Resolve(ExpertMap& map) const;
};

// Text or token ids, from one of three places.
struct PromptArguments {
  std::optional<std::string> text;
  std::string file;
  std::vector<int32_t> ids;
  bool parse_control = false;

  bool given() const { return text || !file.empty() || !ids.empty(); }
  uint32_t text_flags() const { return parse_control ? MX_TEXT_PARSE_CONTROL : 0; }
  std::optional<std::string> ReadText() const;
  void Append(const std::optional<std::string>& read_text, Session& session) const;
  // Also runs the prompt, with a progress bar on a terminal.
  void Feed(const std::optional<std::string>& read_text, const Model& model,
            Session& session) const;
};

struct RunArguments {
  PromptArguments prompt;
  mx_sampling sampling = MX_INIT(mx_sampling);
  std::optional<int64_t> max_tokens;
  std::optional<float> temperature;
  std::optional<int32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<uint64_t> seed;
  std::vector<std::string> stops;
  std::optional<std::string> json_schema;  // its text
  std::string profile;
  std::string batch;
  int64_t parallel = 32;

  void SetSampling(Session& session) const;
};

struct BenchArguments {
  int64_t prompt = 512;
  int64_t generate = 128;
  int64_t batch = 1;
  int64_t repeat = 1;
};

struct ExpertsArguments {
  PromptArguments prompt;
  int64_t generate = 0;
  std::string save;
  std::string svg;
};

struct PlanArguments {
  std::string profile;
  std::string output;
  std::string devices;
  std::vector<double> speeds;
  std::vector<double> transfer_costs;
};

struct QuantizeArguments {
  std::string output;
  std::string type = "Q4_K_M";
};

void Run(const ModelArguments& model, const RunArguments& arguments);
void Chat(const ModelArguments& model, const RunArguments& arguments,
          const std::optional<std::string>& system);
void RunBatch(const ModelArguments& model, const RunArguments& arguments);
void Score(const ModelArguments& model, const std::vector<int32_t>& source_ids,
           const std::vector<int32_t>& ids, bool json);
void Embed(const ModelArguments& model, const PromptArguments& prompt, bool per_token, bool json);
void Tokenize(const std::string& path, bool parse_control, bool json);
void Bench(const ModelArguments& model, const BenchArguments& arguments, bool json);
void Info(const ModelArguments& model, bool json);
void WriteQuantized(const ModelArguments& model, const QuantizeArguments& arguments);
void Devices(const std::vector<std::string>& plugins, bool json);
void Experts(const ModelArguments& model, const ExpertsArguments& arguments, bool json);
void PlanMap(const PlanArguments& arguments, bool json);
void CheckPlugin(const std::string& plugin, int number, mx_weights weights);

}  // namespace mx::cli
