#include <atomic>
#include <chrono>
#include <csignal>
#include <format>
#include <iostream>
#include <utility>

#include <nlohmann/json.hpp>

#include "commands.h"
#include "terminal.h"
#include "text_input.h"

namespace mx::cli {
namespace {

constexpr std::string_view kChatHelp =
    "End a line with \\ to go on in the next. Ctrl-C stops a reply.\n"
    "  /retry   answer the last message again\n"
    "  /undo    take back the last message and its reply\n"
    "  /clear   start a new conversation\n"
    "  /exit    leave, as Ctrl-D does\n";

// While it lives, Ctrl-C cancels the session's step instead of ending the process.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(const Session& session) {
    target() = session.get();
    previous_ = std::signal(SIGINT, [](int) { mx_session_cancel(target()); });
  }
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt() { std::signal(SIGINT, previous_); }

 private:
  static std::atomic<mx_session*>& target() {
    static constinit std::atomic<mx_session*> session = nullptr;
    return session;
  }

  void (*previous_)(int);
};

// What is not the reply's content goes to standard error, so that a pipe gets replies alone.
void Aside(std::string_view text) {
  const bool dim = OutputTakesColour();
  std::cerr << (dim ? "\x1b[2m" : "") << text << (dim ? "\x1b[0m" : "") << std::flush;
}

class Conversation {
 public:
  Conversation(const Model& model, const RunArguments& arguments,
               const std::optional<std::string>& system, bool interactive)
      : session_(model), interactive_(interactive) {
    arguments.SetSampling(session_);
    if (system) messages_.push_back({{"role", "system"}, {"content", *system}});
    opening_ = messages_.size();
  }

  // Fails now, not after the first message, if the model has no chat format.
  void CheckFormat() {
    Json trial = messages_;
    trial.push_back({{"role", "user"}, {"content", "Hello"}});
    SetChat(trial);
  }

  // If it fails, the conversation is as it was.
  void Say(const std::string& text) {
    Json longer = messages_;
    longer.push_back({{"role", "user"}, {"content", text}});
    if (Answer(longer)) messages_ = std::move(longer);
  }

  // Returns false to leave.
  bool Obey(const std::string& line) {
    if (line == "/exit" || line == "/quit") return false;
    if (line == "/help" || line == "/?") {
      Aside(kChatHelp);
    } else if (line == "/clear") {
      KeepFirst(opening_);
    } else if (line == "/undo" || line == "/retry") {
      if (messages_.size() == opening_) throw std::runtime_error("nothing has been said yet");
      const std::string last = messages_[messages_.size() - 2]["content"];
      KeepFirst(messages_.size() - 2);
      if (line == "/retry") Say(last);
    } else if (line.find_first_not_of(" \t") != line.npos) {
      Say(line);
    }
    return true;
  }

 private:
  using Json = nlohmann::ordered_json;

  void SetChat(const Json& messages) {
    try {
      session_.SetChat(messages.dump());
    } catch (const Json::type_error&) {
      throw std::runtime_error("the message is not valid UTF-8");
    }
  }

  void KeepFirst(size_t count) { messages_.get_ref<Json::array_t&>().resize(count); }

  // Adds the reply to `messages`. Returns false if it was stopped before it said anything.
  bool Answer(Json& messages) {
    SetChat(messages);
    std::optional<CancelOnInterrupt> interruptible;
    if (interactive_) interruptible.emplace(session_);
    Token token;
    bool spoke = false;
    try {
      while (token.finish == MX_FINISH_NONE && std::cout) {
        token = session_.Step();
        if (session_.Info().answer_tokens == 1) first_token_ = std::chrono::steady_clock::now();
        Show(token);
        spoke = spoke || !token.text.empty();
      }
    } catch (const Error& error) {
      if (error.code() != MX_ERROR_CANCELLED) throw;
    }
    std::cout << '\n' << std::flush;
    Summarize(token.finish);
    messages.push_back(Json::parse(session_.Reply()));
    return spoke;
  }

  void Show(const Token& token) {
    if (!token.reasoning.empty()) {
      Aside(Inert(token.reasoning));
      reasoning_ = true;
    }
    if (token.text.empty()) return;
    if (std::exchange(reasoning_, false)) Aside("\n\n");
    std::cout << ForOutput(token.text) << std::flush;
  }

  void Summarize(mx_finish finish) {
    reasoning_ = false;
    if (finish == MX_FINISH_NONE) Aside("(stopped)\n");
    if (finish == MX_FINISH_MAX_TOKENS) Aside("(cut short by the token limit)\n");
    if (finish == MX_FINISH_CONTEXT_FULL) Aside("(the context is full)\n");
    const int64_t tokens = session_.Info().answer_tokens;
    if (!interactive_ || tokens < 2) return;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - first_token_;
    Aside(std::format("{} tokens, {:.1f} a second\n", tokens,
                      static_cast<double>(tokens - 1) / time.count()));
  }

  Session session_;
  bool interactive_;
  Json messages_ = Json::array();
  // The messages that /clear keeps.
  size_t opening_ = 0;
  bool reasoning_ = false;
  std::chrono::steady_clock::time_point first_token_;
};

// Unset at the end of the input.
std::optional<std::string> ReadMessage(TextInput& input, bool interactive) {
  std::optional<std::string> message;
  while (true) {
    if (interactive) std::cerr << (message ? ". " : "\n> ") << std::flush;
    const std::optional<std::string> line = input.ReadLine();
    if (!line) return message;
    if (!message) message.emplace();
    *message += *line;
    // One that is too long to answer is not read to its end.
    if (!line->ends_with('\\') || message->size() > kMaxTextBytes) return message;
    message->back() = '\n';
  }
}

}  // namespace

void Chat(const ModelArguments& model_arguments, const RunArguments& arguments,
          const std::optional<std::string>& system) {
  model_arguments.Use([&](const Model& model) {
    const bool interactive = !arguments.prompt.text && InputIsTerminal();
    Conversation conversation(model, arguments, system, interactive);
    if (arguments.prompt.text) return conversation.Say(*arguments.prompt.text);
    conversation.CheckFormat();
    if (interactive) Aside("Type a message, /help for commands, or Ctrl-D to leave.\n");
    TextInput input("-");
    while (const std::optional<std::string> message = ReadMessage(input, interactive)) {
      try {
        if (!conversation.Obey(*message) || !std::cout) return;
      } catch (const std::runtime_error& error) {
        if (!interactive) throw;
        std::cerr << "mx: " << error.what() << '\n';
      }
    }
    if (interactive) std::cerr << '\n';
  });
}

}  // namespace mx::cli
