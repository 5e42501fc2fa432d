#include "chat/template.h"

#include <algorithm>
#include <deque>
#include <span>

#include "chat/builtins.h"
#include "chat/json_text.h"
#include "chat/operators.h"
#include "chat/template_lexer.h"

namespace mx::chat {
namespace {

// Statements and expressions that are under way at once, which bounds the stack.
constexpr int kMaxRunDepth = 300;
constexpr int64_t kScopeSteps = 8;

struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Value> variables = {};
};

class Rendering {
 public:
  explicit Rendering(const Dict& variables) {
    for (const std::string_view name : kFunctionNames) {
      globals_.variables[name] = Value::Function{nullptr, name};
    }
    for (const auto& [name, value] : variables) globals_.variables[name.bytes()] = value;
  }

  Text Run(const Node& body) {
    Text out;
    try {
      Execute(body, globals_, out);
    } catch (const Error& error) {
      FailAtLine(error.code(), line_, error.what());
    }
    return out;
  }

 private:
  using Type = Node::Type;
  using Kind = Value::Kind;
  enum class Flow : uint8_t { kOn, kBreak, kContinue };

  void Enter(const Node& node) {
    line_ = node.line;
    budget_.Spend(1 + std::ssize(node.name) / 8);
    if (++depth_ <= kMaxRunDepth) return;
    Fail(Code::kInvalidArgument, "its macros nest deeper than the limit of ", kMaxRunDepth);
  }

  Flow Execute(const Node& node, Scope& scope, Text& out) {
    Enter(node);
    const Flow flow = ExecuteEntered(node, scope, out);
    --depth_;
    return flow;
  }

  Value Evaluate(const Node& node, const Scope& scope) {
    const int outer_line = line_;
    Enter(node);
    Value value = EvaluateEntered(node, scope);
    --depth_;
    line_ = outer_line;
    return value;
  }

  Flow ExecuteEntered(const Node& node, Scope& scope, Text& out) {
    const std::vector<Node>& parts = node.parts;
    switch (node.type) {
      case Type::kSequence:
        for (const Node& part : parts) {
          if (const Flow flow = Execute(part, scope, out); flow != Flow::kOn) return flow;
        }
        return Flow::kOn;
      case Type::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (Evaluate(parts[i], scope).IsTrue()) return Execute(parts[i + 1], scope, out);
        }
        return Flow::kOn;
      case Type::kFor:
        return Loop(node, scope, out);
      case Type::kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        return Flow::kOn;
      case Type::kMacro:
        scope.variables[node.name] = Value::Function{&node, node.name};
        return Flow::kOn;
      case Type::kPrint:
        Print(Evaluate(parts[0], scope), out);
        return Flow::kOn;
      default:
        return node.type == Type::kBreak ? Flow::kBreak : Flow::kContinue;
    }
  }

  void Print(const Value& value, Text& out) {
    budget_.SpendBytes(value.weight());
    out.Append(ToText(value));
  }

  void Assign(const Node& target, const Value& value, Scope& scope) {
    budget_.Spend(1 + std::ssize(target.name) / 8);
    if (target.type == Type::kVariable) {
      scope.variables[target.name] = value;
    } else if (target.type == Type::kSubscript) {
      budget_.Spend(kScopeSteps);
      Dict& variables = Evaluate(target.parts[0], scope).variables();
      variables.Set(budget_.SpendOn(Evaluate(target.parts[1], scope)), value);
    } else if (target.type == Type::kList && value.list().size() == target.parts.size()) {
      for (size_t i = 0; i < target.parts.size(); ++i) {
        Assign(target.parts[i], value.list()[i], scope);
      }
    } else {
      Fail(Code::kInvalidArgument, "the names do not fit ", value.KindName());
    }
  }

  static Value LoopVariable(const List& items, int64_t index) {
    const int64_t length = std::ssize(items);
    return Dict{{"index", index + 1},
                {"index0", index},
                {"revindex", length - index},
                {"revindex0", length - index - 1},
                {"first", index == 0},
                {"last", index == length - 1},
                {"length", length},
                {"previtem", index > 0 ? items[index - 1] : Value()},
                {"nextitem", index < length - 1 ? items[index + 1] : Value()}};
  }

  Flow Loop(const Node& node, const Scope& scope, Text& out) {
    const Node& target = node.parts[0];
    List items = Items(Evaluate(node.parts[1], scope), budget_);
    std::erase_if(items, [&](const Value& item) {
      Scope inner{&scope};
      Assign(target, item, inner);
      return !Evaluate(node.parts[2], inner).IsTrue();
    });
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      budget_.Spend(kScopeSteps);
      Scope inner{&scope};
      Assign(target, items[i], inner);
      if (node.parts[3].reads_loop) {
        inner.variables["loop"] = budget_.SpendOn(LoopVariable(items, i));
      }
      if (Execute(node.parts[3], inner, out) == Flow::kBreak) break;
    }
    Scope inner{&scope};
    return items.empty() ? Execute(node.parts[4], inner, out) : Flow::kOn;
  }

  Value EvaluateEntered(const Node& node, const Scope& scope) {
    const auto part = [&](size_t index) { return Evaluate(node.parts[index], scope); };
    switch (node.type) {
      case Type::kLiteral:
        return node.value;
      case Type::kVariable:
        return LookUp(node.name, scope);
      case Type::kNot:
        return !part(0).IsTrue();
      case Type::kChoice:
        return part(part(0).IsTrue() ? 1 : 2);
      case Type::kLogic: {
        Value left = part(0);
        return left.IsTrue() == (node.name == "or") ? left : part(1);
      }
      case Type::kSequence:
        return Capture(node, Scope{&scope});
      default:
        return Combine(node, scope);
    }
  }

  static Value LookUp(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return {};
  }

  Value Capture(const Node& body, Scope scope) {
    Text out;
    Execute(body, scope, out);
    return out;
  }

  // For the nodes that evaluate all their parts first.
  Value Combine(const Node& node, const Scope& scope) {
    Arguments given;
    List& values = given.listed;
    values.reserve(node.parts.size());
    for (const Node& part : node.parts) {
      if (part.type == Type::kNamed) {
        given.named.Set(Text(part.name), Evaluate(part.parts[0], scope));
      } else {
        values.push_back(Evaluate(part, scope));
      }
    }
    switch (node.type) {
      case Type::kList:
        return std::move(values);
      case Type::kDict:
        return budget_.SpendOn(PairUp(values));
      case Type::kSubscript:
        return Subscript(values[0], values[1], budget_);
      case Type::kSlice:
        return budget_.SpendOn(Slice(budget_.SpendOn(values[0]), values[1], values[2], values[3]));
      case Type::kBinary:
        return Operate(node.name, values[0], values[1], budget_);
      default:
        return Apply(node, given);
    }
  }

  Dict PairUp(const List& values) {
    Dict members;
    for (size_t i = 0; i < values.size(); i += 2) {
      members.Set(budget_.SpendOn(values[i]), values[i + 1]);
    }
    return members;
  }

  Value Apply(const Node& node, Arguments& given) {
    const Value subject = std::move(given.listed.front());
    given.listed.erase(given.listed.begin());
    if (node.type == Type::kFilter) return ApplyFilter(node.name, subject, given, budget_);
    if (node.type == Type::kTest) return ApplyTest(node.name, subject, given, budget_);
    if (node.type == Type::kMethod) return CallMethod(node.name, subject, given, budget_);
    if (!subject.Is(Kind::kFunction)) {
      Fail(Code::kUnsupported, "mx does not support the function '", node.parts[0].name, "'");
    }
    const auto [macro, name] = subject.function();
    if (macro != nullptr) return CallMacro(*macro, given);
    Value result = CallFunction(name, given, budget_);
    return name == "namespace" ? Value(&namespaces_.emplace_back(result.dict())) : result;
  }

  Value CallMacro(const Node& macro, const Arguments& given) {
    const std::span<const Node> parameters(macro.parts.data(), macro.parts.size() - 1);
    Scope scope{&globals_};
    size_t used = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Node& parameter = parameters[i];
      budget_.Spend(kScopeSteps + std::ssize(parameter.name) / 8);
      const Value* value =
          i < given.listed.size() ? &given.listed[i] : given.named.FindName(parameter.name);
      used += value != nullptr ? 1 : 0;
      scope.variables[parameter.name] =
          value != nullptr ? *value : Evaluate(parameter.parts[0], scope);
    }
    if (used < given.listed.size() + given.named.size()) {
      Fail(Code::kInvalidArgument, "the macro '", macro.name, "' does not take these arguments");
    }
    return Capture(macro.parts.back(), std::move(scope));
  }

  Scope globals_;
  std::deque<Dict> namespaces_;
  Budget budget_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Text Template::Render(const Dict& variables) const { return Rendering(variables).Run(body_); }

}  // namespace mx::chat
