#include "chat/template_parser.h"

#include <algorithm>
#include <utility>

#include "chat/json_text.h"
#include "chat/template_lexer.h"
#include "text/chat_templates.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

constexpr int kMaxNesting = 40;
constexpr int kMaxHeight = 200;

// The helpers stay out of line, or each level of nesting would take many times the stack.
class SyntaxReader {
 public:
  explicit SyntaxReader(std::string_view source) : lexemes_(LexTemplate(source)) {}

  // Reads statements up to one of the tags, and then its name, which it leaves in `closer_`.
  Node Body(std::initializer_list<std::string_view> closers) {
    Node body = Make(Type::kSequence);
    while (!Sees(Lexical::kEnd)) {
      if (Sees(Lexical::kText)) {
        Attach(body, Make(Type::kPrint, "", Literal(Text(Take().text))));
      } else if (Accept("{{")) {
        Attach(body, Make(Type::kPrint, "", Tuple(&SyntaxReader::Expression)));
        Expect("}}");
      } else {
        Expect("{%");
        closer_ = Name();
        if (std::ranges::count(closers, closer_) > 0) return body;
        Attach(body, Nested(&SyntaxReader::Statement));
        Expect("%}");
      }
    }
    if (closers.size() > 0) Reject(Concat("'", *std::rbegin(closers), "'"));
    return body;
  }

 private:
  using Type = Node::Type;
  using Lexical = Lexeme::Type;
  using Rule = Node (SyntaxReader::*)();
  using Words = std::initializer_list<std::string_view>;

  const Lexeme& Peek(size_t ahead = 0) const {
    return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
  }
  const Lexeme& Take() { return lexemes_[at_++]; }
  int line() const { return lexemes_[at_ > 0 ? at_ - 1 : 0].line; }
  bool Sees(Lexical type) const { return Peek().type == type; }
  bool Sees(std::string_view word, size_t ahead = 0) const {
    const Lexeme& next = Peek(ahead);
    return (next.type == Lexical::kMark || next.type == Lexical::kName) && next.text == word;
  }
  bool SeesAny(Words words) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return Sees(word); });
  }
  bool Accept(std::string_view word) { return Sees(word) && ++at_ > 0; }
  [[gnu::noinline]] void Expect(std::string_view word) {
    if (!Accept(word)) Reject(Concat("'", word, "'"));
  }
  std::string Name() {
    if (!Sees(Lexical::kName)) Reject("a name");
    return Take().text;
  }
  [[noreturn]] void Reject(std::string_view expected) const {
    FailAtLine(Code::kInvalidArgument, Peek().line, "expected ", expected, ", but found ",
               Sees(Lexical::kEnd) ? "the end" : "'" + Printable(Peek().text.substr(0, 40)) + "'");
  }

  [[gnu::noinline]] void Attach(Node& node, Node part) const {
    node.height = std::max(node.height, part.height + 1);
    if (node.height > kMaxHeight) {
      FailAtLine(Code::kInvalidArgument, line(), "it chains more than the limit of ", kMaxHeight,
                 " operations");
    }
    node.reads_loop |= part.reads_loop || (part.type == Type::kVariable && part.name == "loop");
    node.parts.push_back(std::move(part));
  }
  template <class... Parts>
  [[gnu::noinline]] Node Make(Type type, std::string name = "", Parts... parts) const {
    Node node{.type = type, .line = line(), .name = std::move(name)};
    (Attach(node, std::move(parts)), ...);
    return node;
  }
  Node Literal(Value value) const { return {.line = line(), .value = std::move(value)}; }

  Node Nested(Rule rule) {
    if (++nesting_ > kMaxNesting) {
      FailAtLine(Code::kInvalidArgument, line(), "it nests deeper than the limit of ", kMaxNesting);
    }
    Node node = (this->*rule)();
    --nesting_;
    return node;
  }

  Node BodyOfTag(Words closers) {
    Expect("%}");
    return Body(closers);
  }

  Node Statement() {
    const std::string tag = closer_;
    if (tag == "if") return If();
    if (tag == "for") return For();
    if (tag == "set") return Set();
    if (tag == "macro") return Macro();
    if (tag == "generation") return BodyOfTag({"endgeneration"});
    if (tag == "filter") {
      Node filter = Filter(Literal({}));
      Attach(filter, BodyOfTag({"endfilter"}));
      std::swap(filter.parts.front(), filter.parts.back());
      filter.parts.pop_back();
      return Make(Type::kPrint, "", std::move(filter));
    }
    const bool jumps = tag == "break" || tag == "continue";
    if (jumps && in_loop_) return Make(tag == "break" ? Type::kBreak : Type::kContinue);
    if (jumps || tag.starts_with("end") || tag == "else" || tag == "elif") {
      FailAtLine(Code::kInvalidArgument, line(), "'", tag, "' is out of place");
    }
    FailAtLine(Code::kUnsupported, line(), "mx does not support the tag '", tag, "'");
  }

  Node If() {
    Node node = Make(Type::kIf);
    while (closer_ != "endif") {
      const bool is_last = closer_ == "else";
      Attach(node, is_last ? Literal(true) : Expression());
      Attach(node, is_last ? BodyOfTag({"endif"}) : BodyOfTag({"elif", "else", "endif"}));
    }
    return node;
  }

  Node For() {
    Node node = Make(Type::kFor, "", Tuple(&SyntaxReader::Primary));
    Expect("in");
    Attach(node, Tuple(&SyntaxReader::Or));
    Attach(node, Accept("if") ? Expression() : Literal(true));
    const bool was_in_loop = std::exchange(in_loop_, true);
    Attach(node, BodyOfTag({"else", "endfor"}));
    in_loop_ = was_in_loop;
    Attach(node, closer_ == "else" ? BodyOfTag({"endfor"}) : Make(Type::kSequence));
    return node;
  }

  Node Set() {
    Node node = Make(Type::kSet, "", Tuple(&SyntaxReader::Postfix));
    Attach(node, Accept("=") ? Tuple(&SyntaxReader::Expression) : BodyOfTag({"endset"}));
    return node;
  }

  Node Macro() {
    Node node = Make(Type::kMacro, Name());
    Expect("(");
    Separated(")", [&] {
      std::string name = Name();
      Attach(node, Make(Type::kNamed, std::move(name), Accept("=") ? Expression() : Literal({})));
    });
    const bool was_in_loop = std::exchange(in_loop_, false);
    Attach(node, BodyOfTag({"endmacro"}));
    in_loop_ = was_in_loop;
    return node;
  }

  void Separated(std::string_view closer, FunctionRef<void()> read) {
    while (!Accept(closer)) {
      read();
      if (!Accept(",")) return Expect(closer);
    }
  }

  Node Tuple(Rule rule) {
    Node first = (this->*rule)();
    if (!Sees(",")) return first;
    Node tuple = Make(Type::kList, "", std::move(first));
    while (Accept(",") && !SeesAny({")", "}}", "%}"})) Attach(tuple, (this->*rule)());
    return tuple;
  }

  Node Expression() { return Nested(&SyntaxReader::Choice); }

  Node Choice() {
    Node node = Or();
    while (Accept("if")) {
      Node condition = Or();
      Node other = Accept("else") ? Expression() : Literal({});
      node = Make(Type::kChoice, "", std::move(condition), std::move(node), std::move(other));
    }
    return node;
  }

  [[gnu::noinline]] Node Binary(Type type, Words operations, Rule operand) {
    Node node = (this->*operand)();
    while (SeesAny(operations)) {
      node = Make(type, Take().text, std::move(node));
      Attach(node, (this->*operand)());
    }
    return node;
  }

  Node Or() { return Binary(Type::kLogic, {"or"}, &SyntaxReader::And); }
  Node And() { return Binary(Type::kLogic, {"and"}, &SyntaxReader::Not); }
  Node Not() {
    return Accept("not") ? Make(Type::kNot, "", Nested(&SyntaxReader::Not)) : Compare();
  }
  Node Sum() { return Binary(Type::kBinary, {"+", "-"}, &SyntaxReader::Joined); }
  Node Joined() { return Binary(Type::kBinary, {"~"}, &SyntaxReader::Product); }
  Node Product() { return Binary(Type::kBinary, {"*", "/", "//", "%"}, &SyntaxReader::Power); }
  Node Power() { return Binary(Type::kBinary, {"**"}, &SyntaxReader::Filtered); }

  bool SeesComparison() const {
    return SeesAny({"==", "!=", "<", "<=", ">", ">=", "in"}) || (Sees("not") && Sees("in", 1));
  }

  // `a < b < c` becomes `a < b and b < c`.
  Node Compare() {
    Node node = Sum();
    if (!SeesComparison()) return node;
    node = Comparison(std::move(node));
    if (!SeesComparison()) return node;
    // Only a small middle is copied, or nested chains would double at each level.
    if (node.parts[1].height > 2) Reject("'and' between these comparisons");
    Node second = Comparison(node.parts[1]);
    return Make(Type::kLogic, "and", std::move(node), std::move(second));
  }

  Node Comparison(Node left) {
    const std::string negation = Accept("not") ? "not " : "";
    Node node = Make(Type::kBinary, negation + Take().text, std::move(left));
    Attach(node, Sum());
    return node;
  }

  Node Filtered() {
    Node node = Signed();
    while (SeesAny({"|", "is"})) {
      node = Take().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
    }
    return node;
  }

  Node Filter(Node subject) {
    Node node = Make(Type::kFilter, Name(), std::move(subject));
    if (Accept("(")) ReadArguments(node);
    return node;
  }

  Node Test(Node subject) {
    const bool negated = Accept("not");
    Node node = Make(Type::kTest, Name(), std::move(subject));
    if (Accept("(")) {
      ReadArguments(node);
    } else if (Sees(Lexical::kMark) ? SeesAny({"[", "{"})
                                    : !SeesAny({"and", "or", "if", "else", "is"})) {
      Attach(node, Postfix());
    }
    return negated ? Make(Type::kNot, "", std::move(node)) : std::move(node);
  }

  Node Signed() {
    if (!SeesAny({"-", "+"})) return Postfix();
    Node node = Make(Type::kBinary, Take().text, Literal(int64_t{0}));
    Attach(node, Nested(&SyntaxReader::Signed));
    return node;
  }

  void ReadArguments(Node& node) {
    Separated(")", [&] {
      if (!Sees("=", 1)) return Attach(node, Expression());
      std::string name = Name();
      Expect("=");
      Attach(node, Make(Type::kNamed, std::move(name), Expression()));
    });
  }

  Node Postfix() {
    Node node = Primary();
    while (SeesAny({".", "[", "("})) {
      if (Accept("[")) {
        node = Bracket(std::move(node));
      } else if (Accept("(")) {
        node = Make(Type::kCall, "", std::move(node));
        ReadArguments(node);
      } else {
        Expect(".");
        node = Dotted(std::move(node));
      }
    }
    return node;
  }

  Node Dotted(Node subject) {
    if (Sees(Lexical::kNumber)) return Make(Type::kSubscript, "", std::move(subject), Primary());
    const std::string name = Name();
    if (!Accept("(")) return Make(Type::kSubscript, "", std::move(subject), Literal(Text(name)));
    Node node = Make(Type::kMethod, name, std::move(subject));
    ReadArguments(node);
    return node;
  }

  Node Bracket(Node subject) {
    const auto bound = [&] { return SeesAny({":", "]"}) ? Literal({}) : Expression(); };
    Node node = Make(Type::kSubscript, "", std::move(subject), bound());
    if (Accept(":")) {
      node.type = Type::kSlice;
      Attach(node, bound());
      Attach(node, Accept(":") ? bound() : Literal({}));
    }
    Expect("]");
    return node;
  }

  [[gnu::noinline]] Node Primary() {
    if (Accept("true") || Accept("True")) return Literal(true);
    if (Accept("false") || Accept("False")) return Literal(false);
    if (Accept("none") || Accept("None")) return Literal(nullptr);
    if (Sees(Lexical::kName)) return Make(Type::kVariable, Name());
    if (Sees(Lexical::kNumber)) {
      const Value number = ParseJson(ReplaceAll(Peek().text, "_", ""));
      if (!number.IsNumber()) Reject("a decimal number");
      Take();
      return Literal(number);
    }
    if (Sees(Lexical::kString)) {
      Text text;
      while (Sees(Lexical::kString)) text.Append(Take().text);
      return Literal(std::move(text));
    }
    return Enclosed();
  }

  Node Enclosed() {
    Node node = Make(Sees("{") ? Type::kDict : Type::kList);
    if (Accept("(")) {
      if (!Sees(")")) node = Tuple(&SyntaxReader::Expression);
      Expect(")");
    } else if (Accept("[")) {
      Separated("]", [&] { Attach(node, Expression()); });
    } else if (Accept("{")) {
      Separated("}", [&] {
        Attach(node, Expression());
        Expect(":");
        Attach(node, Expression());
      });
    } else {
      Reject("a value");
    }
    return node;
  }

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  std::string closer_;
  int nesting_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node ParseTemplate(std::string_view source) {
  if (std::ssize(source) > kMaxTemplateBytes) {
    Fail(Code::kInvalidArgument, "the chat template has ", source.size(), " bytes; the limit is ",
         kMaxTemplateBytes);
  }
  CheckUtf8(source, "the chat template");
  return SyntaxReader(source).Body({});
}

}  // namespace mx::chat
