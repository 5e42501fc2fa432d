// Profiles how a prompt is routed, then plans and sets a better expert map: rebalance MODEL PROMPT
#include <iostream>

#include <mx/mx.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: rebalance MODEL PROMPT");
  mx_model_options options = MX_INIT(mx_model_options);
  options.devices = "cpu:0,cpu:1";
  const mx::Model model(argv[1], options);
  mx::Session session(model);
  session.Append(argv[2]);
  session.Evaluate();

  const mx::Plan plan = model.GetProfile().PlanExpertMap();
  model.SetExpertMap(plan.map);
  std::cerr << "busiest device: " << plan.report.time_before << " -> " << plan.report.time_after
            << " times an even share\n";

  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.max_tokens = 64;
  session.SetSampling(sampling);
  for (mx::Token token; token.finish == MX_FINISH_NONE;) {
    token = session.Step();
    std::cout << token.text << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
