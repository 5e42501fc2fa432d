#include "schema/constraint.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "schema/matcher.h"
#include "schema/token_index.h"
#include "text/utf8.h"

namespace mx {

using schema::Matcher;

struct Constraint::State {
  State(std::shared_ptr<const Schema> compiled, std::shared_ptr<const TokenIndex> index,
        std::vector<int32_t> ends)
      : schema(std::move(compiled)),
        tokens(std::move(index)),
        end_tokens(std::move(ends)),
        matcher(*schema) {}

  bool IsEndToken(int32_t token) const { return std::ranges::binary_search(end_tokens, token); }

  // A prefix that fails takes all its tokens with it.
  void ForEachAllowed(const TokenTrie& trie, FunctionRef<void(int32_t)> visit) {
    path.resize(tokens->most_bytes() + 1);
    path[0] = cursor;
    for (int32_t index = 0; index + 1 < std::ssize(trie.nodes);) {
      const TokenTrie::Node& node = trie.nodes[index];
      path[node.depth + 1] = path[node.depth];
      if (!matcher.Step(path[node.depth + 1], node.byte)) {
        index = node.after_subtree;
        continue;
      }
      for (const int32_t token : trie.TokensAt(index++)) visit(token);
    }
  }

  // Only a number can go on once it is whole.
  bool CanGoOn() {
    return std::ranges::any_of(std::string_view("0123456789.e"), [&](char byte) {
      Matcher::Cursor trial = cursor;
      return matcher.Step(trial, byte);
    });
  }

  std::shared_ptr<const Schema> schema;
  std::shared_ptr<const TokenIndex> tokens;
  std::vector<int32_t> end_tokens;  // sorted
  Matcher matcher;
  Matcher::Cursor cursor;
  bool may_end = false;
  bool must_end = false;

  // Scratch space for masking.
  std::vector<Matcher::Cursor> path;
  std::vector<std::pair<int32_t, float>> allowed;
};

Constraint::Constraint(std::shared_ptr<const Schema> schema,
                       std::shared_ptr<const TokenIndex> tokens, std::vector<int32_t> end_tokens) {
  for (const int32_t token : end_tokens) {
    if (!tokens->IsEssential(tokens->bytes(token))) continue;
    Fail(Code::kInvalidArgument,
         "token {} cannot be a stop token under a JSON schema: the value may need its text, \"{}\"",
         token, Printable(std::string(tokens->bytes(token))));
  }
  std::ranges::sort(end_tokens);
  state_ = std::make_unique<State>(std::move(schema), std::move(tokens), std::move(end_tokens));
}

Constraint::Constraint(const Constraint& other) : state_(std::make_unique<State>(*other.state_)) {}

Constraint& Constraint::operator=(const Constraint& other) {
  if (this != &other) state_ = std::make_unique<State>(*other.state_);
  return *this;
}

Constraint::~Constraint() = default;

void Constraint::Mask(std::span<float> logits) {
  constexpr float kRuledOut = -std::numeric_limits<float>::infinity();
  State& state = *state_;
  const TokenIndex& tokens = *state.tokens;
  const auto has_logit = [&](int32_t token) { return token >= 0 && token < std::ssize(logits); };
  const auto room = Matcher::RoomForText(state.cursor, tokens.longest_plain());

  state.allowed.clear();
  if (!state.must_end) {
    state.ForEachAllowed(room ? tokens.not_plain() : tokens.all(), [&](int32_t token) {
      if (has_logit(token)) state.allowed.emplace_back(token, logits[token]);
    });
  }
  for (const int32_t token : state.end_tokens) {
    if (has_logit(token))
      state.allowed.emplace_back(token, state.may_end ? logits[token] : kRuledOut);
  }

  const std::span<const uint8_t> lengths = tokens.plain_lengths();
  const size_t judged_by_length = room ? std::min(lengths.size(), logits.size()) : 0;
  const auto most = static_cast<uint8_t>(room.value_or(0));
  for (size_t token = 0; token < judged_by_length; ++token) {
    const float logit = logits[token];
    logits[token] = lengths[token] <= most ? logit : kRuledOut;
  }
  std::ranges::fill(logits.subspan(judged_by_length), kRuledOut);
  for (const auto& [token, logit] : state.allowed) logits[token] = logit;
}

void Constraint::Accept(int32_t token) {
  State& state = *state_;
  if (state.IsEndToken(token)) {
    if (!state.may_end) {
      Fail(Code::kInvalidArgument, "token {} would end the answer inside its JSON value", token);
    }
    state.must_end = true;
    return;
  }
  const std::string_view bytes = state.tokens->bytes(token);
  Matcher::Cursor next = state.cursor;
  if (state.must_end || bytes.empty() ||
      !std::ranges::all_of(bytes, [&](char byte) { return state.matcher.Step(next, byte); })) {
    Fail(Code::kInvalidArgument, "the JSON schema does not allow token {} here", token);
  }
  state.matcher.Keep(next);
  state.cursor = next;
  state.may_end = state.matcher.IsWhole(next);
  state.must_end = state.may_end && !state.CanGoOn();
}

bool Constraint::MayEnd() const { return state_->may_end; }
bool Constraint::MustEnd() const { return state_->must_end; }

}  // namespace mx
