#pragma once

#include <string_view>

#include "chat/budget.h"
#include "chat/template_parser.h"
#include "chat/value.h"

namespace mx::chat {

// A Jinja template, run as transformers runs it. Immutable.
class Template {
 public:
  explicit Template(std::string_view source) : body_(ParseTemplate(source)) {}

  Text Render(const Dict& variables, int64_t max_steps = kMaxSteps) const;

 private:
  Node body_;
};

}  // namespace mx::chat
