#include <algorithm>

#include "commands.h"
#include "ranks.h"
#include "terminal.h"

namespace mx::cli {

mx_model_options ModelArguments::Resolve(ExpertMap& map) const {
  for (const std::string& plugin : plugins) LoadBackend(plugin);
  if (!expert_map.empty()) map = ExpertMap::Read(expert_map);
  mx_model_options full = options;
  full.devices = devices.c_str();
  full.expert_map = map.get();
  full.chat_template = chat_template.c_str();
  full.adapter = adapter.c_str();
  return full;
}

mx_model_info ModelArguments::Inspect() const {
  ExpertMap map;
  return Model::Inspect(path, Resolve(map));
}

void ModelArguments::Use(const std::function<void(const Model&)>& command) const {
  ExpertMap map;
  mx_model_options full = Resolve(map);
  // Local ranks share the cores.
  if (ranks.count > 1 && full.threads == 0) {
    full.threads =
        std::max<int32_t>(1, static_cast<int32_t>(Model::Inspect(path).threads) / *ranks.count);
  }
  RankPlace place(ranks);
  place.Apply(full);
  const Model model = [&] {
    ProgressBar bar("loading");
    return Model(path, full, [&](int64_t done, int64_t total) {
      place.RemoveFolder();  // the ranks have met, and a signal would leave it behind
      if (full.ranks == nullptr || full.ranks->rank == 0) bar.Show(done, total);
      return true;
    });
  }();
  if (model.Info().rank == 0) command(model);
  model.WaitForRanks();
  place.Reap();
}

}  // namespace mx::cli
