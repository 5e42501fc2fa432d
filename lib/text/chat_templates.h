#pragma once

#include <cstdint>
#include <string>

#include "base/folder.h"

namespace mx {

constexpr int64_t kMaxTemplateBytes = 1 << 20;

// Jinja sources. Each is empty if the checkpoint lacks it.
struct ChatTemplates {
  static constexpr const char* kUsualGgufKey = "tokenizer.chat_template";
  static constexpr const char* kToolsGgufKey = "tokenizer.chat_template.tool_use";

  static ChatTemplates Read(const Folder& folder);

  std::string usual;
  std::string for_tools;
};

}  // namespace mx
