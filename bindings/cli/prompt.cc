#include <algorithm>

#include "commands.h"
#include "terminal.h"
#include "text_input.h"

namespace mx::cli {

std::optional<std::string> PromptArguments::ReadText() const {
  if (file.empty()) return text;
  const std::string saved = TextInput(file).ReadAll();
  // How an editor ends lines must not change the tokens.
  std::string lines;
  for (size_t i = 0; i < saved.size(); ++i) {
    if (saved[i] != '\r' || saved[i + 1] != '\n') lines += saved[i];
  }
  return lines;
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
