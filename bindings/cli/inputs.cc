#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>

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

std::string ReadTextFile(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) throw std::runtime_error("cannot read " + path);
  std::string contents(std::istreambuf_iterator<char>(path == "-" ? std::cin : file), {});
  if (contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF")) {
    throw std::runtime_error(path + " is in UTF-16; save it as UTF-8");
  }
  if (contents.starts_with("\uFEFF")) contents.erase(0, 3);
  return contents;
}

std::optional<std::string> PromptArguments::ReadText() const {
  return file.empty() ? text : ReadTextFile(file);
}

void PromptArguments::Append(const std::optional<std::string>& read_text, Session& session) const {
  if (read_text) session.Append(*read_text, text_flags());
  session.Append(ids);
}

void PromptArguments::Feed(const std::optional<std::string>& read_text, const Model& model,
                           Session& session) const {
  constexpr int64_t kChunk = 512;
  Append(read_text, session);

  ProgressBar bar("reading the prompt");
  const std::vector<int32_t> all(session.Tokens().begin(), session.Tokens().end());
  // An encoder takes its source whole.
  if (!bar.visible() || std::ssize(all) <= kChunk || model.Info().encoder_layers > 0) {
    return session.Evaluate();
  }
  session.Rewind(0);
  for (int64_t done = 0; done < std::ssize(all); done += kChunk) {
    bar.Show(done, std::ssize(all));
    session.Append(std::span(all).subspan(done, std::min(kChunk, std::ssize(all) - done)));
    session.Evaluate();
  }
}

}  // namespace mx::cli
