#include "text/chat_templates.h"

#include "base/error.h"

namespace mx {

ChatTemplates ChatTemplates::Read(const Folder& folder) {
  ChatTemplates templates;
  const Json stated = folder.ReadJsonIfPresent("tokenizer_config.json")["chat_template"].Or(
      folder.ReadJsonIfPresent("chat_template.json")["chat_template"]);
  if (stated.IsString()) {
    templates.usual = stated.String();
  } else {
    stated.ForEachItem([&](const Json& entry) {
      if (entry["name"].String() == "default") templates.usual = entry["template"].String();
      if (entry["name"].String() == "tool_use") templates.for_tools = entry["template"].String();
    });
  }
  const auto read = [&](std::string_view file, std::string& source) {
    if (!folder.Has(file)) return;
    source = folder.Open(file)->ReadAll(kMaxTemplateBytes);
    if (source.starts_with("\xFF\xFE") || source.starts_with("\xFE\xFF"))
      Fail(Code::kBadFile, "{}/{} is saved as UTF-16; save it as UTF-8", folder.name(), file);
  };
  read("chat_template.jinja", templates.usual);
  read("additional_chat_templates/tool_use.jinja", templates.for_tools);
  return templates;
}

}  // namespace mx
