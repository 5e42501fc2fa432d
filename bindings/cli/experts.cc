#include <filesystem>
#include <fstream>
#include <iostream>
#include <print>
#include <stdexcept>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "heat_map.h"
#include "terminal.h"

namespace mx::cli {
namespace {

Profile RecordProfile(const Model& model, const std::optional<std::string>& text,
                      const ExpertsArguments& arguments) {
  Session session(model);
  arguments.prompt.Feed(text, model, session);
  ProgressBar bar("generating");
  for (int64_t i = 0; i < arguments.generate; ++i) {
    bar.Show(i, arguments.generate);
    if (session.Step().finish != MX_FINISH_NONE) break;
  }
  session.Evaluate();  // routes the last token
  return model.GetProfile();
}

nlohmann::ordered_json ToJson(const Profile& profile) {
  const mx_profile_info info = profile.Info();
  nlohmann::ordered_json result;
  for (int64_t index = 0; index < info.layers; ++index) {
    const mx_layer_statistics layer = profile.Layer(index);
    result["layers"].push_back(
        {{"layer", layer.layer},
         {"tokens", layer.tokens},
         {"dropped", layer.dropped},
         {"balance", layer.balance},
         {"expert_tokens", std::vector(layer.expert_tokens, layer.expert_tokens + info.experts)},
         {"mean_probabilities",
          std::vector(layer.mean_probabilities, layer.mean_probabilities + info.experts)}});
  }
  for (int64_t index = 0; index < info.devices; ++index) {
    const mx_device_statistics device = profile.Device(index);
    result["devices"].push_back({{"name", device.name},
                                 {"rows", device.rows},
                                 {"seconds", device.seconds},
                                 {"cache_hits", device.cache_hits},
                                 {"cache_misses", device.cache_misses},
                                 {"bytes_read", device.bytes_read}});
  }
  return result;
}

void ShowProfile(const Profile& profile, const ExpertsArguments& arguments, bool json) {
  const mx_profile_info info = profile.Info();
  if (info.layers == 0) throw std::runtime_error("the model is dense: it has no experts to show");

  if (json) {
    std::cout << ToJson(profile) << '\n';
  } else {
    std::println(std::cout, "{} tokens, each routed to {} of {} experts\n", profile.Layer(0).tokens,
                 info.experts_per_token, info.experts);
    PrintHeatMap(profile, OutputTakesColour(), std::cout);
    for (int64_t index = 0; index < info.layers; ++index) {
      const mx_layer_statistics layer = profile.Layer(index);
      if (layer.dropped == 0) continue;
      std::println(std::cout, "layer {} dropped {} of {} choices", layer.layer, layer.dropped,
                   layer.tokens * info.experts_per_token);
    }
    for (int64_t index = 0; index < info.devices; ++index) {
      const mx_device_statistics device = profile.Device(index);
      std::print(std::cout, "{} ran {} rows in {:.3f} s", device.name, device.rows, device.seconds);
      if (device.cache_misses > 0) {
        std::print(std::cout, ", with {} cache hits and {} misses, reading {}", device.cache_hits,
                   device.cache_misses, HumanBytes(device.bytes_read));
      }
      std::cout << '\n';
    }
  }
  if (!arguments.save.empty()) profile.Write(arguments.save);
  if (arguments.svg.empty()) return;
  std::ofstream svg(arguments.svg);
  WriteHeatMapSvg(profile, svg);
  if (!svg.flush()) throw std::runtime_error("cannot write " + arguments.svg);
}

}  // namespace

void Experts(const ModelArguments& model_arguments, const ExpertsArguments& arguments, bool json) {
  if (!arguments.prompt.given())
    return ShowProfile(Profile::Read(model_arguments.path), arguments, json);
  const auto text = model_arguments.ReadInput([&] { return arguments.prompt.ReadText(); });
  model_arguments.Use([&](const Model& model) {
    ShowProfile(RecordProfile(model, text.get(), arguments), arguments, json);
  });
}

void PlanMap(const PlanArguments& arguments, bool json) {
  const auto data = [](const std::vector<double>& list) {
    return list.empty() ? nullptr : list.data();
  };
  mx_plan_options options = MX_INIT(mx_plan_options);
  options.devices = arguments.devices.c_str();
  options.speeds = data(arguments.speeds);
  options.transfer_costs = data(arguments.transfer_costs);
  options.device_count =
      std::max(std::ssize(arguments.speeds), std::ssize(arguments.transfer_costs));
  const auto [map, report] = Profile::Read(arguments.profile).PlanExpertMap(options);
  map.Write(arguments.output);

  const double speedup = report.time_before / report.time_after;
  if (json) {
    std::cout << nlohmann::ordered_json{{"time_before", report.time_before},
                                        {"time_after", report.time_after},
                                        {"expected_speedup", speedup},
                                        {"new_copies", report.new_copies},
                                        {"new_bytes", report.new_bytes},
                                        {"replicas", report.replicas}}
              << '\n';
    return;
  }
  std::println(std::cout, "wrote           {}", arguments.output);
  std::println(std::cout, "busiest device  {:.2f}x an even share before, {:.2f}x after",
               report.time_before, report.time_after);
  std::println(std::cout, "expected gain   {:.2f}x in the experts' part of a large batch", speedup);
  std::println(std::cout, "to load         {} experts, {}", report.new_copies,
               HumanBytes(report.new_bytes));
  std::println(std::cout, "replicas        {}", report.replicas);
}

}  // namespace mx::cli
