// Gives the Python tests the chat layer: one JSON job on each line in, one answer on each line out.
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/chat.h"
#include "checkpoint/gguf.h"

namespace {

using mx::ChatFormat;
using mx::Tokenizer;

std::shared_ptr<const ChatFormat> OpenModel(const mx::Path& path) {
  if (mx::IsFolder(path)) {
    const auto folder = mx::OpenDiskFolder(path);
    return ChatFormat::Open(Tokenizer::Open(*folder), *folder);
  }
  const auto file = std::make_shared<const mx::File>(path);
  if (!file->StartsWith(mx::kGgufMagic)) return ChatFormat::Open(Tokenizer::Open(*file));
  const mx::Json metadata = mx::ReadGguf(file).metadata;
  return ChatFormat::OpenGguf(Tokenizer::OpenGguf(metadata), metadata);
}

nlohmann::json Run(const nlohmann::json& job, std::shared_ptr<const ChatFormat>& model) {
  if (!model) model = OpenModel(job["model"].get<std::string>());
  const auto format =
      job["template"].is_null() ? model : model->WithTemplate(job["template"].get<std::string>());
  const mx::ChatPrompt prompt = format->Render(job["request"].get<std::string>());
  std::vector<std::string> deltas;
  for (const int32_t id : job["reply"]) deltas.push_back(prompt.parser->Push(id).ToJson());
  deltas.push_back(prompt.parser->Finish().ToJson());
  return {{"ids", prompt.ids},
          {"text", prompt.text},
          {"end_of_turn", prompt.end_of_turn},
          {"schema", prompt.call_schema},
          {"deltas", deltas},
          {"message", prompt.parser->Message()}};
}

}  // namespace

int main() try {
  std::map<std::string, std::shared_ptr<const ChatFormat>> models;
  for (std::string line; std::getline(std::cin, line);) {
    const nlohmann::json job = nlohmann::json::parse(line);
    nlohmann::json answer;
    try {
      answer = Run(job, models[job["model"].get<std::string>()]);
    } catch (const mx::Error& error) {
      answer = {{"error", error.what()}, {"code", static_cast<int>(error.code())}};
    }
    std::cout << answer << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
