#include <format>
#include <iostream>
#include <print>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "terminal.h"

namespace mx::cli {
namespace {

nlohmann::ordered_json ToJson(const mx_model_info& info) {
  return {{"family", info.family},
          {"layers", info.layers},
          {"encoder_layers", info.encoder_layers},
          {"sparse_layers", info.sparse_layers},
          {"hidden_size", info.hidden_size},
          {"ffn_size", info.ffn_size},
          {"heads", info.heads},
          {"kv_heads", info.kv_heads},
          {"head_size", info.head_size},
          {"experts", info.experts},
          {"experts_per_token", info.experts_per_token},
          {"expert_capacity", info.expert_capacity},
          {"vocabulary_size", info.vocabulary_size},
          {"context_length", info.context_length},
          {"sliding_window", info.sliding_window},
          {"total_parameters", info.total_parameters},
          {"active_parameters", info.active_parameters},
          {"stored_bytes", info.stored_bytes},
          {"weight_bytes", info.weight_bytes},
          {"workspace_bytes", info.workspace_bytes},
          {"kv_bytes_per_token", info.kv_bytes_per_token},
          {"minimum_memory_bytes", info.minimum_memory_bytes}};
}

}  // namespace

void Info(const ModelArguments& model, bool json) {
  const mx_model_info info = model.Inspect();
  if (json) {
    std::cout << ToJson(info) << '\n';
    return;
  }
  const int64_t window = info.sliding_window > 0 ? info.sliding_window : info.context_length;
  const int64_t kv_bytes = info.kv_bytes_per_token * std::min(window, info.context_length);
  std::string layers = std::format("{}, {} wide", info.layers, info.hidden_size);
  if (info.encoder_layers > 0) layers += std::format("; {} are the encoder's", info.encoder_layers);
  std::string attention = std::format("{} heads of {}, {} for keys and values", info.heads,
                                      info.head_size, info.kv_heads);
  if (info.sliding_window > 0) attention += std::format(", a window of {}", info.sliding_window);
  std::string feed_forward;
  if (info.experts > 0)
    feed_forward = std::format("{} of {} experts, ", info.experts_per_token, info.experts);
  feed_forward += std::format("{} wide", info.ffn_size);
  if (info.experts > 0 && info.sparse_layers < info.layers)
    feed_forward += std::format(", in {} layers", info.sparse_layers);
  if (info.expert_capacity >= 0)
    feed_forward += std::format(", with a capacity of {}", info.expert_capacity);

  const auto show = [](std::string_view label, const auto& value) {
    std::println(std::cout, "{:14}{}", label, value);
  };
  show("family", info.family);
  show("layers", layers);
  show("attention", attention);
  show("feed-forward", feed_forward);
  show("vocabulary", info.vocabulary_size);
  show("context", info.context_length);
  show("parameters", std::format("{}, {} active", HumanCount(info.total_parameters),
                                 HumanCount(info.active_parameters)));
  show("checkpoint", HumanBytes(info.stored_bytes));
  show("memory", HumanBytes(info.weight_bytes) + " of weights");
  show("", HumanBytes(info.workspace_bytes) + " of workspace");
  show("", std::format("{} of KV cache a token, up to {} a session",
                       HumanBytes(info.kv_bytes_per_token), HumanBytes(kv_bytes)));
  if (info.experts > 0)
    show("", HumanBytes(info.minimum_memory_bytes) + " at the least, with the experts on disk");
}

void Devices(const std::vector<std::string>& plugins, bool json) {
  for (const std::string& plugin : plugins) LoadBackend(plugin);
  auto list = nlohmann::ordered_json::array();
  if (!json) std::cout << "device          kind        memory      speed\n";
  for (const mx_device_info& device : AvailableDevices()) {
    list.push_back({{"name", device.name},
                    {"kind", device.kind},
                    {"memory_bytes", device.memory_bytes},
                    {"speed", device.speed}});
    if (json) continue;
    std::println(std::cout, "{:15} {:11} {:12}{:g}", device.name, device.kind,
                 HumanBytes(device.memory_bytes), device.speed);
  }
  if (json) std::cout << nlohmann::ordered_json{{"devices", list}} << '\n';
}

void CheckPlugin(const std::string& plugin, int number, mx_weights weights) {
  const std::string kind = plugin == "cpu" || plugin == "cuda" ? plugin : LoadBackend(plugin);
  const std::string device = std::format("{}:{}", kind, number);
  const BackendReport report = CheckBackend(device, weights);
  std::cout << report.text << std::flush;
  if (report.failures > 0) {
    throw std::runtime_error(std::format("{} failed {} of the checks", device, report.failures));
  }
}

}  // namespace mx::cli
