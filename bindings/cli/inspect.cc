#include <iomanip>
#include <iostream>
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
  std::cout << "family        " << info.family << "\nlayers        " << info.layers << ", "
            << info.hidden_size << " wide";
  if (info.encoder_layers > 0) std::cout << "; " << info.encoder_layers << " are the encoder's";
  std::cout << "\nattention     " << info.heads << " heads of " << info.head_size << ", "
            << info.kv_heads << " for keys and values";
  if (info.sliding_window > 0) std::cout << ", a window of " << info.sliding_window;
  std::cout << "\nfeed-forward  ";
  if (info.experts > 0)
    std::cout << info.experts_per_token << " of " << info.experts << " experts, ";
  std::cout << info.ffn_size << " wide";
  if (info.experts > 0 && info.sparse_layers < info.layers)
    std::cout << ", in " << info.sparse_layers << " layers";
  if (info.expert_capacity >= 0) std::cout << ", with a capacity of " << info.expert_capacity;
  std::cout << "\nvocabulary    " << info.vocabulary_size << "\ncontext       "
            << info.context_length << "\nparameters    " << HumanCount(info.total_parameters)
            << ", " << HumanCount(info.active_parameters) << " active\ncheckpoint    "
            << HumanBytes(info.stored_bytes) << "\nmemory        " << HumanBytes(info.weight_bytes)
            << " of weights\n              " << HumanBytes(info.workspace_bytes)
            << " of workspace\n              " << HumanBytes(info.kv_bytes_per_token)
            << " of KV cache a token, up to " << HumanBytes(kv_bytes) << " a session\n";
  if (info.experts > 0)
    std::cout << "              " << HumanBytes(info.minimum_memory_bytes)
              << " at the least, with the experts on disk\n";
}

void Devices(const std::vector<std::string>& plugins, bool json) {
  for (const std::string& plugin : plugins) LoadBackend(plugin);
  auto list = nlohmann::ordered_json::array();
  if (!json) std::cout << "device          kind        memory      speed\n" << std::left;
  for (const mx_device_info& device : AvailableDevices()) {
    list.push_back({{"name", device.name},
                    {"kind", device.kind},
                    {"memory_bytes", device.memory_bytes},
                    {"speed", device.speed}});
    if (json) continue;
    std::cout << std::setw(15) << device.name << ' ' << std::setw(11) << device.kind << ' '
              << std::setw(12) << HumanBytes(device.memory_bytes) << device.speed << '\n';
  }
  if (json) std::cout << nlohmann::ordered_json{{"devices", list}} << '\n';
}

void CheckPlugin(const std::string& plugin, int number, mx_weights weights) {
  const std::string kind = plugin == "cpu" || plugin == "cuda" ? plugin : LoadBackend(plugin);
  const std::string device = kind + ":" + std::to_string(number);
  const BackendReport report = CheckBackend(device, weights);
  std::cout << report.text << std::flush;
  if (report.failures > 0) {
    throw std::runtime_error(device + " failed " + std::to_string(report.failures) +
                             " of the checks");
  }
}

}  // namespace mx::cli
