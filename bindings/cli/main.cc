#include <filesystem>
#include <iostream>

#include <CLI/CLI.hpp>

#include "commands.h"
#include "option_types.h"
#include "terminal.h"

namespace mx::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;
constexpr const char* kModelHelp = "A GGUF file, a folder, or a hub name in the Hugging Face cache";

// Every command's arguments, and the options that fill them.
class CommandLine {
 public:
  explicit CommandLine(CLI::App& app) : app_(app) {
    AddRun();
    AddChat();
    AddScore();
    AddEmbed();
    AddTokenize();
    AddBench();
    AddInfo();
    AddQuantize();
    AddExperts();
    AddPlan();
    AddDevices();
    AddCheckBackend();
  }

 private:
  CLI::App& Add(const std::string& name, const std::string& help, std::function<void()> run) {
    return *app_.add_subcommand(name, help)->callback(std::move(run));
  }

  void AddJson(CLI::App& command) { command.add_flag("--json", json_, "Print JSON"); }

  void AddWeights(CLI::App& command) {
    AddChoice(command, "--weights", model_.options.weights, {"stored", "q8", "q4"},
              "Keep weights as stored (default), or round them while loading");
  }

  void AddPlugins(CLI::App& command) {
    command.add_option("--plugin", model_.plugins, "Register a backend plugin's library")
        ->allow_extra_args(false);
  }

  void AddModel(CLI::App& command) {
    mx_model_options& options = model_.options;
    const auto set_memory = [&options](const std::string& size) {
      try {
        options.memory_limit = ParseSize(size);
      } catch (const Error& error) {
        throw CLI::ValidationError("--memory", error.what());
      }
      if (options.memory_limit == 0)
        throw CLI::ValidationError("--memory", "needs a unit, as in 8G");
    };
    command.add_option("MODEL", model_.path, kModelHelp)->required();
    AddWeights(command);
    command.add_option("--adapter", model_.adapter, "A PEFT LoRA folder to merge into the weights");
    AddChoice(command, "--kv", options.kv, {"f16", "f32", "q8"},
              "The KV cache's type (default f16)");
    AddNumber(command, "--threads", options.threads, 0, 1024, "Default: one for each core");
    command.add_option("--devices", model_.devices,
                       "Where experts may live: cuda:0,cpu:0=2G,disk, or auto");
    command.add_option("--expert-map", model_.expert_map, "A file that says where they do");
    command.add_option_function<std::string>(
        "--memory", set_memory, "A limit, such as 8G; experts that do not fit stay on disk");
    AddCount(command, "--context", options.context_length, 1, "Default: the checkpoint's");
    AddCount(command, "--batch-tokens", options.max_batch_tokens, 1,
             "In one pass (default 512; 4096 on a GPU)");
    const auto set_capacity = [&options](const std::string& text) {
      options.expert_capacity = text == "none" ? -1 : ParseNumber<int32_t>(text, 1, INT32_MAX);
    };
    CLI::Option* capacity = command.add_option_function<std::string>(
        "--expert-capacity", set_capacity,
        "Tokens of a source that an expert serves, or none; default: the checkpoint's");
    AddNumber(command, "--capacity-factor", options.capacity_factor, 1e-6, 1e6,
              "Instead, this multiple of an even share")
        ->excludes(capacity);
    AddPlugins(command);
    AddRanks(command);
  }

  void AddRanks(CLI::App& command) {
    RankArguments& ranks = model_.ranks;
    const auto set_count = [&ranks](const std::string& text) {
      ranks.count = text == "env" ? 0 : ParseNumber(text, 1, 64);
    };
    CLI::Option* count = command.add_option_function<std::string>(
        "--ranks", set_count, "Share the experts among N local processes, or a launcher's: env");
    command.add_option("--rendezvous", ranks.rendezvous, "A folder that all ranks can write to")
        ->needs(count);
    command
        .add_option("--interface", ranks.network_interface, "Where ranks listen (default loopback)")
        ->needs(count);
    AddNumber(command, "--rank-timeout", ranks.timeout_seconds, 1e-3, 1e6,
              "In seconds (default 60)")
        ->needs(count);
  }

  static void AddPrompt(CLI::App& command, PromptArguments& prompt) {
    CLI::Option* text = command.add_option("PROMPT", prompt.text, "Raw text, with no template");
    CLI::Option* file =
        command.add_option("--file", prompt.file, "Read the prompt from a file")->excludes(text);
    AddCount(command, "--ids", prompt.ids, INT32_MIN, "The prompt as token ids")
        ->excludes(text, file);
    command.add_flag("--parse-control", prompt.parse_control,
                     "Turn control tokens' names into ids");
  }

  void AddRun() {
    CLI::App& command = Add("run", "Continue a prompt", [this] {
      if (!run_.batch.empty()) return RunBatch(model_, run_);
      if (!run_.prompt.given()) throw CLI::RequiredError("PROMPT");
      Run(model_, run_);
    });
    AddModel(command);
    AddPrompt(command, run_.prompt);
    CLI::Option* batch =
        command.add_option("--batch", run_.batch, "Run each line of a JSON Lines file instead")
            ->excludes("PROMPT", "--file", "--ids");
    AddNumber(command, "--parallel", run_.parallel, 1, 65536, "Lines at once (default 32)")
        ->needs(batch);
    AddSampling(command);
    command.add_flag("--ignore-eos", run_.sampling.ignore_eos, "Go on past end-of-sequence tokens");
    command.add_option("--profile", run_.profile, "Save the routing statistics to a file");
  }

  void AddChat() {
    CLI::App& command = Add("chat", "Hold a conversation, in the model's own format", [this] {
      if (run_.max_tokens == 0) throw CLI::ValidationError("--max-tokens", "must be at least 1");
      Chat(model_, run_, system_);
    });
    AddModel(command);
    command.add_option("PROMPT", run_.prompt.text, "Answer this one message, and exit");
    command.add_option("--system", system_, "Instructions for the model");
    AddFileText(command, "--template", model_.chat_template,
                "A Jinja chat template to use instead");
    AddSampling(command);
  }

  void AddSampling(CLI::App& command) {
    mx_sampling& sampling = run_.sampling;
    AddCount(command, "--max-tokens", run_.max_tokens, 0,
             "Default: the checkpoint's, or until the model ends (512 for T5 and Switch)");
    AddNumber(command, "--temperature", run_.temperature, 0.0F, 1e6F,
              "0 is greedy; default: the checkpoint's");
    AddCount(command, "--top-k", run_.top_k, 0, "0 is off");
    AddNumber(command, "--top-p", run_.top_p, 0.0F, 1.0F, "1 is off");
    AddNumber(command, "--min-p", run_.min_p, 0.0F, 1.0F, "0 is off");
    AddNumber(command, "--repetition-penalty", sampling.repetition_penalty, 1e-3F, 1e3F,
              "1 is off");
    AddNumber(command, "--presence-penalty", sampling.presence_penalty, -1e6F, 1e6F, "0 is off");
    AddNumber(command, "--frequency-penalty", sampling.frequency_penalty, -1e6F, 1e6F, "0 is off");
    AddNumber(command, "--seed", run_.seed, uint64_t{0}, UINT64_MAX,
              "Make the random draws repeatable");
    command.add_option("--stop", run_.stops, "End just before this text")->allow_extra_args(false);
    AddFileText(command, "--json-schema", run_.json_schema,
                "Write only JSON that fits this schema");
  }

  void AddScore() {
    CLI::App& command = Add("score", "Give the log-probability of each id after the first",
                            [this] { Score(model_, source_ids_, run_.prompt.ids, json_); });
    AddModel(command);
    AddCount(command, "--ids", run_.prompt.ids, 0, "Such as 1,5,9")->required();
    AddCount(command, "--source-ids", source_ids_, 0,
             "What an encoder reads; --ids are then the decoder's");
    AddJson(command);
  }

  void AddEmbed() {
    CLI::App& command = Add("embed", "Give the mean of an encoder's output for a prompt", [this] {
      if (!run_.prompt.given()) throw CLI::RequiredError("PROMPT");
      Embed(model_, run_.prompt, per_token_, json_);
    });
    AddModel(command);
    AddPrompt(command, run_.prompt);
    command.add_flag("--per-token", per_token_, "Give a row for each token instead");
    AddJson(command);
  }

  void AddTokenize() {
    CLI::App& command = Add("tokenize", "Give the ids of the text on standard input",
                            [this] { Tokenize(model_.path, run_.prompt.parse_control, json_); });
    command.add_option("MODEL", model_.path, "A model, or a tokenizer file")->required();
    command.add_flag("--parse-control", run_.prompt.parse_control, "Turn their names into ids");
    AddJson(command);
  }

  void AddBench() {
    CLI::App& command = Add("bench", "Time prefill and decode on random tokens", [this] {
      model_.options.prefix_cache_bytes = -1;  // every token that is timed must be run
      Bench(model_, bench_, json_);
    });
    AddModel(command);
    AddCount(command, "--prompt", bench_.prompt, 1, "Tokens to prefill (default 512)");
    AddCount(command, "--generate", bench_.generate, 0, "Tokens to decode then (default 128)");
    AddCount(command, "--batch", bench_.batch, 1, "Sessions at once");
    AddCount(command, "--repeat", bench_.repeat, 1, "Runs to take the median of");
    command.add_flag("--random-weights", model_.options.random_weights,
                     "Make up the weights, so that config.json is enough");
    AddJson(command);
  }

  void AddInfo() {
    CLI::App& command = Add("info", "Describe a model and the memory it needs, without loading it",
                            [this] { Info(model_, json_); });
    AddModel(command);
    AddJson(command);
  }

  void AddQuantize() {
    CLI::App& command = Add("quantize", "Write a model as one GGUF file",
                            [this] { WriteQuantized(model_, quantize_); });
    command.add_option("MODEL", model_.path, kModelHelp)->required();
    command.add_option("OUTPUT,-o,--output", quantize_.output, "The file to write")->required();
    command.add_option("--type", quantize_.type,
                       "Q4_K_M (default), Q5_K_M, Q6_K, Q8_0, Q4_0, F16, BF16 or F32");
    AddNumber(command, "--threads", model_.options.threads, 0, 1024, "Default: one for each core");
  }

  void AddExperts() {
    CLI::App& command = Add("experts", "Show how a prompt is routed, or a saved profile", [this] {
      if (!experts_.prompt.given() && std::filesystem::is_directory(model_.path)) {
        throw CLI::RequiredError("With a model, PROMPT");
      }
      Experts(model_, experts_, json_);
    });
    AddModel(command);
    command.get_option("MODEL")->description("A model or, with no prompt, a saved profile");
    AddPrompt(command, experts_.prompt);
    AddCount(command, "--generate", experts_.generate, 0, "Also route this many generated tokens");
    command.add_option("--save", experts_.save, "Write the profile to a file");
    command.add_option("--svg", experts_.svg, "Write the heat map to a file");
    AddJson(command);
  }

  void AddPlan() {
    CLI::App& command = Add("plan", "Write an expert map that evens out a profile's load", [this] {
      const size_t speeds = plan_.speeds.size();
      const size_t costs = plan_.transfer_costs.size();
      if (speeds > 0 && costs > 0 && speeds != costs) {
        throw CLI::ValidationError("--speeds and --transfer-costs differ in length");
      }
      PlanMap(plan_, json_);
    });
    command.add_option("PROFILE", plan_.profile, "From `mx experts --save`")->required();
    command.add_option("-o,--output", plan_.output, "The map: JSON if named *.json")->required();
    command.add_option("--devices", plan_.devices,
                       "Such as cpu:0,npu:0=2G; default: the profile's");
    AddNumber(command, "--speeds", plan_.speeds, 0.0, 1e9,
              "For each device, in CPU threads' worth");
    AddNumber(command, "--transfer-costs", plan_.transfer_costs, 0.0, 1e9,
              "For each device: the time to send it a token, over its time for a row");
    AddJson(command);
  }

  void AddDevices() {
    CLI::App& command = Add("devices", "List the devices that --devices can name",
                            [this] { Devices(model_.plugins, json_); });
    AddPlugins(command);
    AddJson(command);
  }

  void AddCheckBackend() {
    CLI::App& command = Add("check-backend", "Run the conformance suite on a plugin", [this] {
      CheckPlugin(model_.path, device_number_, static_cast<mx_weights>(model_.options.weights));
    });
    command.add_option("PLUGIN", model_.path, "A shared library, cpu or cuda")->required();
    AddCount(command, "--device", device_number_, 0, "Which of its devices");
    AddWeights(command);
  }

  CLI::App& app_;
  bool json_ = false;
  bool per_token_ = false;
  std::vector<int32_t> source_ids_;
  int device_number_ = 0;
  std::optional<std::string> system_;
  ModelArguments model_;
  RunArguments run_;
  BenchArguments bench_;
  ExpertsArguments experts_;
  PlanArguments plan_;
  QuantizeArguments quantize_;
};

int Main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  CLI::App app("Mixture-of-Experts inference", "mx");
  app.set_version_flag("--version", mx_version());
  app.require_subcommand(1);
  CommandLine command_line(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  } catch (const Error& error) {
    // Only the library parses a list of devices.
    const std::string message = error.what();
    if (!message.starts_with("devices: ")) throw;
    app.exit(CLI::ValidationError("--" + message));
    return kWrongUsage;
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace mx::cli

int main(int argc, char** argv) {
  try {
    return mx::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    // In one piece, as other ranks may be writing theirs.
    std::cerr << "mx: " + mx::cli::Inert(error.what()) + '\n';
    return mx::cli::kFailure;
  }
}
