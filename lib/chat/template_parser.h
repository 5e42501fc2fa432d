#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chat/value.h"

namespace mx::chat {

// A statement or an expression. The comments list its parts.
struct Node {
  enum class Type : uint8_t {
    kSequence,  // statements; as an expression, the text that they write
    kPrint,     // value
    kIf,        // condition, body, condition, body...
    kFor,       // target, items, condition, body, body for no items
    kSet,       // target, value
    kMacro,     // a kNamed with a default for each parameter, body
    kBreak,
    kContinue,
    kLiteral,
    kVariable,
    kList,       // items
    kDict,       // key, value, key, value...
    kSubscript,  // subject, key
    kSlice,      // subject, start, stop, step
    kNot,        // operand
    kLogic,      // left, right
    kBinary,     // left, right
    kChoice,     // condition, if true, if false
    kNamed,      // value
    kCall,       // function, arguments...
    kMethod,     // subject, arguments...
    kFilter,     // subject, arguments...
    kTest,       // subject, arguments...
  };

  Type type = Type::kLiteral;
  int line = 0;
  int height = 0;
  bool reads_loop = false;  // whether the variable `loop` occurs in it
  std::string name = {};
  Value value = {};
  std::vector<Node> parts = {};
};

// The tree's height is bounded.
Node ParseTemplate(std::string_view source);

}  // namespace mx::chat
