#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>

#include "commands.h"
#include "terminal.h"

namespace mx::cli {

mx_model_options ModelArguments::Resolve(ExpertMap& map) const {
  for (const std::string& plugin : plugins) LoadBackend(plugin);
  if (!expert_map.empty()) map = ExpertMap::Read(expert_map);
  mx_model_options full = options;
  full.devices = devices.c_str();
  full.expert_map = map.get();
  return full;
}

mx_model_info ModelArguments::Inspect() const {
  ExpertMap map;
  return Model::Inspect(path, Resolve(map));
}

Model ModelArguments::Load() const {
  ExpertMap map;
  const mx_model_options full = Resolve(map);
  ProgressBar bar("loading");
  return Model(path, full, [&](int64_t done, int64_t total) {
    bar.Show(done, total);
    return true;
  });
}

std::optional<std::string> PromptArguments::ReadText() const {
  if (file.empty()) return text;
  std::ifstream stream(file, std::ios::binary);
  if (!stream || std::filesystem::is_directory(file))
    throw std::runtime_error("cannot read " + file);
  std::string contents(std::istreambuf_iterator<char>(stream), {});
  // The mark belongs to the file, not to the text.
  if (contents.starts_with("\uFEFF")) contents.erase(0, 3);
  return contents;
}

void PromptArguments::Feed(const std::optional<std::string>& read_text, Session& session) const {
  constexpr int64_t kChunk = 512;
  if (read_text) session.Append(*read_text, parse_control ? MX_TEXT_PARSE_CONTROL : 0);
  session.Append(ids);

  ProgressBar bar("reading the prompt");
  const std::vector<int32_t> all(session.Tokens().begin(), session.Tokens().end());
  if (!bar.visible() || std::ssize(all) <= kChunk) return session.Evaluate();
  session.Rewind(0);
  for (int64_t done = 0; done < std::ssize(all); done += kChunk) {
    bar.Show(done, std::ssize(all));
    session.Append(std::span(all).subspan(done, std::min(kChunk, std::ssize(all) - done)));
    session.Evaluate();
  }
}

}  // namespace mx::cli
