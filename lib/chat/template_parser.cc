#include "chat/template_parser.h"

#include <algorithm>
#include <format>
#include <memory>
#include <utility>

#include "chat/json_reader.h"
#include "chat/template_lexer.h"
#include "text/chat_templates.h"
#include "text/utf8.h"

namespace mx::chat {
namespace {

constexpr int kMaxNesting = 40;
constexpr int kMaxHeight = 200;

// The deepest template must fit a small stack, so nodes under way are on the heap, and the helpers
// stay out of line.
using Tree = std::unique_ptr<Node>;

class SyntaxReader {
 public:
  explicit SyntaxReader(std::string_view source) : lexemes_(LexTemplate(source)) {}

  // Reads statements up to one of the tags, and then its name, which it leaves in `closer_`.
  Tree Body(std::initializer_list<std::string_view> closers) {
    Tree body = Make(Type::kSequence);
    while (!Sees(Lexical::kEnd)) {
      if (Sees(Lexical::kText)) {
        Attach(body, Make(Type::kPrint, "", String(Take().text)));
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
    if (closers.size() > 0) Expect(*std::rbegin(closers));
    return body;
  }

 private:
  using Type = Node::Type;
  using Lexical = Lexeme::Type;
  using Rule = Tree (SyntaxReader::*)();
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
  // The words have spaces between them.
  [[gnu::noinline]] bool SeesAny(std::string_view words) const {
    const size_t space = words.find(' ');
    return Sees(words.substr(0, space)) ||
           (space != words.npos && SeesAny(words.substr(space + 1)));
  }
  bool Accept(std::string_view word) { return Sees(word) && ++at_ > 0; }
  [[gnu::noinline]] void Expect(std::string_view word) {
    if (!Accept(word)) Reject(std::format("'{}'", word));
  }
  const std::string& Name() {
    if (!Sees(Lexical::kName)) Reject("a name");
    return Take().text;
  }
  [[noreturn, gnu::noinline]] void Reject(std::string_view expected) const {
    FailAtLine(Code::kInvalidArgument, Peek().line, "expected {}, but found {}", expected,
               Sees(Lexical::kEnd) ? "the end" : "'" + Printable(Peek().text.substr(0, 40)) + "'");
  }

  [[gnu::noinline]] void Attach(const Tree& node, Tree part) const {
    node->height = std::max(node->height, part->height + 1);
    if (node->height > kMaxHeight) {
      FailAtLine(Code::kInvalidArgument, line(), "it chains more than the limit of {} operations",
                 kMaxHeight);
    }
    node->reads_loop |= part->reads_loop || (part->type == Type::kVariable && part->name == "loop");
    node->parts.push_back(std::move(*part));
  }
  template <class... Parts>
  [[gnu::noinline]] Tree Make(Type type, std::string_view name = "", Parts... parts) const {
    Tree node(new Node{.type = type, .line = line(), .name = std::string(name)});
    (Attach(node, std::move(parts)), ...);
    return node;
  }
  template <class Content = Value>
  [[gnu::noinline]] Tree Literal(Content content = {}) const {
    return Tree(new Node{.line = line(), .value = std::move(content)});
  }
  [[gnu::noinline]] static Tree Copy(const Node& node) { return std::make_unique<Node>(node); }
  [[gnu::noinline]] Tree String(std::string_view text) const { return Literal(Text(text)); }

  Tree Nested(Rule rule) {
    if (++nesting_ > kMaxNesting) {
      FailAtLine(Code::kInvalidArgument, line(), "it nests deeper than the limit of {}",
                 kMaxNesting);
    }
    Tree node = (this->*rule)();
    --nesting_;
    return node;
  }

  Tree BodyOfTag(Words closers) {
    Expect("%}");
    return Body(closers);
  }

  Tree Statement() {
    const std::string_view tag = closer_;
    if (tag == "if") return If();
    if (tag == "for") return For();
    if (tag == "set") return Set();
    if (tag == "macro") return Macro();
    if (tag == "generation") return BodyOfTag({"endgeneration"});
    if (tag == "filter") {
      Tree filter = Filter(Literal());
      Attach(filter, BodyOfTag({"endfilter"}));
      filter->parts.front() = std::move(filter->parts.back());
      filter->parts.pop_back();
      return Make(Type::kPrint, "", std::move(filter));
    }
    const bool jumps = tag == "break" || tag == "continue";
    if (jumps && in_loop_) return Make(tag == "break" ? Type::kBreak : Type::kContinue);
    if (jumps || tag.starts_with("end") || tag == "else" || tag == "elif") {
      FailAtLine(Code::kInvalidArgument, line(), "'{}' is out of place", tag);
    }
    FailAtLine(Code::kUnsupported, line(), "mx does not support the tag '{}'", tag);
  }

  Tree If() {
    Tree node = Make(Type::kIf);
    while (closer_ != "endif") {
      const bool is_last = closer_ == "else";
      Attach(node, is_last ? Literal(true) : Expression());
      Attach(node, is_last ? BodyOfTag({"endif"}) : BodyOfTag({"elif", "else", "endif"}));
    }
    return node;
  }

  Tree For() {
    Tree node = Make(Type::kFor, "", Tuple(&SyntaxReader::Primary));
    Expect("in");
    Attach(node, Tuple(&SyntaxReader::Or));
    Attach(node, Accept("if") ? Expression() : Literal(true));
    const bool was_in_loop = std::exchange(in_loop_, true);
    Attach(node, BodyOfTag({"else", "endfor"}));
    in_loop_ = was_in_loop;
    Attach(node, closer_ == "else" ? BodyOfTag({"endfor"}) : Make(Type::kSequence));
    return node;
  }

  Tree Set() {
    Tree node = Make(Type::kSet, "", Tuple(&SyntaxReader::Postfix));
    Attach(node, Accept("=") ? Tuple(&SyntaxReader::Expression) : BodyOfTag({"endset"}));
    return node;
  }

  Tree Macro() {
    Tree node = Make(Type::kMacro, Name());
    Expect("(");
    Separated(")", [&] {
      const std::string& name = Name();
      Attach(node, Make(Type::kNamed, name, Accept("=") ? Expression() : Literal()));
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

  Tree Tuple(Rule rule) {
    Tree first = (this->*rule)();
    if (!Sees(",")) return first;
    Tree tuple = Make(Type::kList, "", std::move(first));
    while (Accept(",") && !SeesAny(") }} %}")) Attach(tuple, (this->*rule)());
    return tuple;
  }

  Tree Expression() { return Nested(&SyntaxReader::Choice); }

  Tree Choice() {
    Tree node = Or();
    while (Accept("if")) {
      Tree condition = Or();
      Tree other = Accept("else") ? Expression() : Literal();
      node = Make(Type::kChoice, "", std::move(condition), std::move(node), std::move(other));
    }
    return node;
  }

  [[gnu::noinline]] Tree Binary(Type type, const char* operations, Rule operand) {
    Tree node = (this->*operand)();
    while (SeesAny(operations)) {
      node = Make(type, Take().text, std::move(node));
      Attach(node, (this->*operand)());
    }
    return node;
  }

  Tree Or() { return Binary(Type::kLogic, "or", &SyntaxReader::And); }
  Tree And() { return Binary(Type::kLogic, "and", &SyntaxReader::Not); }
  Tree Not() {
    return Accept("not") ? Make(Type::kNot, "", Nested(&SyntaxReader::Not)) : Compare();
  }
  Tree Sum() { return Binary(Type::kBinary, "+ -", &SyntaxReader::Joined); }
  Tree Joined() { return Binary(Type::kBinary, "~", &SyntaxReader::Product); }
  Tree Product() { return Binary(Type::kBinary, "* / // %", &SyntaxReader::Power); }
  Tree Power() { return Binary(Type::kBinary, "**", &SyntaxReader::Filtered); }

  bool SeesComparison() const {
    return SeesAny("== != < <= > >= in") || (Sees("not") && Sees("in", 1));
  }

  // `a < b < c` becomes `a < b and b < c`.
  Tree Compare() {
    Tree node = Sum();
    if (!SeesComparison()) return node;
    node = Comparison(std::move(node));
    if (!SeesComparison()) return node;
    // Only a small middle is copied, or nested chains would double at each level.
    if (node->parts[1].height > 2) Reject("'and' between these comparisons");
    Tree second = Comparison(Copy(node->parts[1]));
    return Make(Type::kLogic, "and", std::move(node), std::move(second));
  }

  Tree Comparison(Tree left) {
    const bool negated = Accept("not");
    const std::string_view operation = Take().text;
    Tree node = Make(Type::kBinary, negated ? "not in" : operation, std::move(left));
    Attach(node, Sum());
    return node;
  }

  Tree Filtered() {
    Tree node = Signed();
    while (SeesAny("| is")) {
      node = Take().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
    }
    return node;
  }

  Tree Filter(Tree subject) {
    Tree node = Make(Type::kFilter, Name(), std::move(subject));
    if (Accept("(")) ReadArguments(node);
    return node;
  }

  Tree Test(Tree subject) {
    const bool negated = Accept("not");
    Tree node = Make(Type::kTest, Name(), std::move(subject));
    if (Accept("(")) {
      ReadArguments(node);
    } else if (Sees(Lexical::kMark) ? SeesAny("[ {") : !SeesAny("and or if else is")) {
      Attach(node, Postfix());
    }
    return negated ? Make(Type::kNot, "", std::move(node)) : std::move(node);
  }

  Tree Signed() {
    if (!SeesAny("- +")) return Postfix();
    Tree node = Make(Type::kBinary, Take().text, Literal(int64_t{0}));
    Attach(node, Nested(&SyntaxReader::Signed));
    return node;
  }

  void ReadArguments(const Tree& node) {
    Separated(")", [&] {
      if (!Sees("=", 1)) return Attach(node, Expression());
      const std::string& name = Name();
      Expect("=");
      Attach(node, Make(Type::kNamed, name, Expression()));
    });
  }

  Tree Postfix() {
    Tree node = Primary();
    while (SeesAny(". [ (")) {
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

  Tree Dotted(Tree subject) {
    if (Sees(Lexical::kNumber)) return Make(Type::kSubscript, "", std::move(subject), Primary());
    const std::string& name = Name();
    if (!Accept("(")) return Make(Type::kSubscript, "", std::move(subject), String(name));
    Tree node = Make(Type::kMethod, name, std::move(subject));
    ReadArguments(node);
    return node;
  }

  Tree Bracket(Tree subject) {
    const auto bound = [&] { return SeesAny(": ]") ? Literal() : Expression(); };
    Tree node = Make(Type::kSubscript, "", std::move(subject), bound());
    if (Accept(":")) {
      node->type = Type::kSlice;
      Attach(node, bound());
      Attach(node, Accept(":") ? bound() : Literal());
    }
    Expect("]");
    return node;
  }

  Tree Primary() { return SeesAny("( [ {") ? Enclosed() : Atom(); }

  [[gnu::noinline]] Tree Atom() {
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
    if (!Sees(Lexical::kString)) Reject("a value");
    Text text;
    while (Sees(Lexical::kString)) text.Append(Take().text);
    return Literal(std::move(text));
  }

  Tree Enclosed() {
    Tree node = Make(Sees("{") ? Type::kDict : Type::kList);
    if (Accept("(")) {
      if (!Sees(")")) node = Tuple(&SyntaxReader::Expression);
      Expect(")");
    } else if (Accept("[")) {
      Separated("]", [&] { Attach(node, Expression()); });
    } else {
      Expect("{");
      Separated("}", [&] {
        Attach(node, Expression());
        Expect(":");
        Attach(node, Expression());
      });
    }
    return node;
  }

  std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  std::string_view closer_;
  int nesting_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Node ParseTemplate(std::string_view source) {
  if (std::ssize(source) > kMaxTemplateBytes) {
    Fail(Code::kInvalidArgument, "the chat template has {} bytes; the limit is {}", source.size(),
         kMaxTemplateBytes);
  }
  CheckUtf8(source, "the chat template");
  return std::move(*SyntaxReader(source).Body({}));
}

}  // namespace mx::chat
