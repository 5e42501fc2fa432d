#include "chat/template.h"

#include <deque>
#include <memory>
#include <ranges>

#include "chat/builtins.h"
#include "chat/operators.h"
#include "chat/template_lexer.h"

namespace mx::chat {
namespace {

// Statements and expressions that are under way at once, which bounds the stack.
constexpr int kMaxRunDepth = 300;
constexpr int64_t kScopeSteps = 3;

struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Value> variables = {};
};

// The deepest rendering must fit a small stack, so what recurses keeps its scopes and arguments on
// the heap, and leaves the rest of the work to functions that stay out of line.
class Rendering {
 public:
  Rendering(const Dict& variables, int64_t max_steps) : budget_(max_steps) {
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
      FailAtLine(error.code(), line_, "{}", error.what());
    }
    return out;
  }

 private:
  using Type = Node::Type;
  using Kind = Value::Kind;
  enum class Flow : uint8_t { kOn, kBreak, kContinue };

  void SpendOnName(const Node& node) { budget_.Spend(1 + std::ssize(node.name) / 8); }

  [[gnu::noinline]] void Enter(const Node& node) {
    line_ = node.line;
    SpendOnName(node);
    if (++depth_ <= kMaxRunDepth) return;
    Fail(Code::kInvalidArgument, "its macros nest deeper than the limit of {}", kMaxRunDepth);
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
          if (Holds(parts[i], scope)) return Execute(parts[i + 1], scope, out);
        }
        return Flow::kOn;
      case Type::kFor:
        return Loop(node, scope, out);
      case Type::kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        return Flow::kOn;
      case Type::kMacro:
        Define(scope, node.name, Value::Function{&node, node.name});
        return Flow::kOn;
      case Type::kPrint:
        Print(Evaluate(parts[0], scope), out);
        return Flow::kOn;
      default:
        return node.type == Type::kBreak ? Flow::kBreak : Flow::kContinue;
    }
  }

  [[gnu::noinline]] static std::unique_ptr<Scope> Within(const Scope& outer) {
    return std::make_unique<Scope>(Scope{&outer});
  }

  [[gnu::noinline]] static void Define(Scope& scope, std::string_view name, const Value& value) {
    scope.variables[name] = value;
  }

  [[gnu::noinline]] void Print(const Value& value, Text& out) {
    out.Append(budget_.SpendOn(AsString(value, budget_)).text());
  }

  [[gnu::noinline]] void Assign(const Node& target, const Value& value, Scope& scope) {
    Enter(target);
    if (target.type == Type::kVariable) {
      Define(scope, target.name, value);
    } else if (target.type == Type::kSubscript) {
      budget_.SpendStrings(1);  // the key may be kept
      Dict& variables = Evaluate(target.parts[0], scope).variables();
      variables.Set(budget_.SpendOn(Evaluate(target.parts[1], scope)), value);
    } else if (target.type == Type::kList && value.list().size() == target.parts.size()) {
      for (const auto& [part, item] : std::views::zip(target.parts, value.list())) {
        Assign(part, item, scope);
      }
    } else {
      Fail(Code::kInvalidArgument, "the names do not fit {}", value.KindName());
    }
    --depth_;
  }

  [[gnu::noinline]] void DefineLoop(Scope& scope, const List& items, int64_t index) {
    const int64_t length = std::ssize(items);
    Define(scope, "loop",
           budget_.SpendOn(Dict{{"index", index + 1},
                                {"index0", index},
                                {"revindex", length - index},
                                {"revindex0", length - index - 1},
                                {"first", index == 0},
                                {"last", index == length - 1},
                                {"length", length},
                                {"previtem", index > 0 ? items[index - 1] : Value()},
                                {"nextitem", index < length - 1 ? items[index + 1] : Value()}}));
  }

  [[gnu::noinline]] List ChosenItems(const Node& loop, Scope& inner) {
    Enter(loop);
    List items;
    for (const Value& item : Items(Evaluate(loop.parts[1], *inner.outer), budget_)) {
      Assign(loop.parts[0], item, inner);
      if (Evaluate(loop.parts[2], inner).IsTrue()) items.push_back(item);
    }
    --depth_;
    return items;
  }

  [[gnu::noinline]] Flow Loop(const Node& node, const Scope& scope, Text& out) {
    const std::unique_ptr<Scope> inner = Within(scope);
    const List items = ChosenItems(node, *inner);
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      budget_.Spend(kScopeSteps);
      inner->variables.clear();
      Assign(node.parts[0], items[i], *inner);
      if (node.parts[3].reads_loop) DefineLoop(*inner, items, i);
      if (Execute(node.parts[3], *inner, out) == Flow::kBreak) break;
    }
    inner->variables.clear();
    return items.empty() ? Execute(node.parts[4], *inner, out) : Flow::kOn;
  }

  Value EvaluateEntered(const Node& node, const Scope& scope) {
    switch (node.type) {
      case Type::kLiteral:
        return node.value;
      case Type::kVariable:
        return LookUp(node, scope);
      case Type::kNamed:
        return Evaluate(node.parts[0], scope);
      case Type::kNot:
        return !Holds(node.parts[0], scope);
      case Type::kChoice:
        return Evaluate(node.parts[Holds(node.parts[0], scope) ? 1 : 2], scope);
      case Type::kLogic:
        return ShortCircuit(node, scope);
      case Type::kSequence:
        return Capture(node, *Within(scope));
      default:
        return Combine(node, scope);
    }
  }

  [[gnu::noinline]] bool Holds(const Node& condition, const Scope& scope) {
    return Evaluate(condition, scope).IsTrue();
  }

  [[gnu::noinline]] Value ShortCircuit(const Node& node, const Scope& scope) {
    Value left = Evaluate(node.parts[0], scope);
    return left.IsTrue() == (node.name == "or") ? left : Evaluate(node.parts[1], scope);
  }

  [[gnu::noinline]] Value LookUp(const Node& variable, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      const auto found = scope->variables.find(variable.name);
      if (found != scope->variables.end()) return found->second;
      SpendOnName(variable);
    }
    return {};
  }

  [[gnu::noinline]] static Value Finished(Text& text) { return std::move(text); }

  [[gnu::noinline]] Value Capture(const Node& body, Scope& scope) {
    const auto out = std::make_unique<Text>();
    Execute(body, scope, *out);
    return Finished(*out);
  }

  // For the nodes that evaluate all their parts first.
  [[gnu::noinline]] Value Combine(const Node& node, const Scope& scope) {
    const auto given = std::make_unique<Arguments>();
    given->listed.reserve(node.parts.size());
    for (const Node& part : node.parts) {
      Gather(part, Evaluate(part, scope), *given);
    }
    const bool calls_macro = node.type == Type::kCall && given->listed[0].Is(Kind::kFunction) &&
                             given->listed[0].function().macro != nullptr;
    return calls_macro ? CallMacro(*given) : Compute(node, *given);
  }

  [[gnu::noinline]] void Gather(const Node& part, const Value& value, Arguments& given) {
    if (part.type != Type::kNamed) return given.listed.push_back(value);
    budget_.SpendStrings(1);
    given.named.Set(Text(part.name), value);
  }

  [[gnu::noinline]] Value Compute(const Node& node, Arguments& given) {
    List& values = given.listed;
    switch (node.type) {
      case Type::kList:
        return budget_.SpendOn(std::move(values));
      case Type::kDict:
        return budget_.SpendOn(PairUp(values));
      case Type::kSubscript:
        return Subscript(values[0], values[1], budget_);
      case Type::kSlice:
        return Slice(values[0], values[1], values[2], values[3], budget_);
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
      Fail(Code::kUnsupported, "mx does not support the function '{}'", node.parts[0].name);
    }
    const std::string_view name = subject.function().name;
    Value result = CallFunction(name, given, budget_);
    return name == "namespace" ? Value(&namespaces_.emplace_back(result.dict())) : result;
  }

  // The macro is the first of the listed arguments.
  [[gnu::noinline]] Value CallMacro(const Arguments& given) {
    const Node& macro = *given.listed[0].function().macro;
    const std::unique_ptr<Scope> scope = Within(globals_);
    size_t used = 1;
    for (size_t place = 1; place < macro.parts.size(); ++place) {
      const Node& parameter = macro.parts[place - 1];
      budget_.Spend(kScopeSteps);
      SpendOnName(parameter);
      const Value* value =
          place < given.listed.size() ? &given.listed[place] : given.named.FindName(parameter.name);
      used += value != nullptr ? 1 : 0;
      Define(*scope, parameter.name, value != nullptr ? *value : Evaluate(parameter, *scope));
    }
    if (used < given.listed.size() + given.named.size()) {
      Fail(Code::kInvalidArgument, "the macro '{}' does not take these arguments", macro.name);
    }
    return Capture(macro.parts.back(), *scope);
  }

  Scope globals_;
  std::deque<Dict> namespaces_;
  Budget budget_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Text Template::Render(const Dict& variables, int64_t max_steps) const {
  return Rendering(variables, max_steps).Run(body_);
}

}  // namespace mx::chat
