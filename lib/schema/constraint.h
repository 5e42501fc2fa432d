#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace mx {

// A vocabulary arranged for masking. Building it takes milliseconds, so keep one for each
// tokenizer. Immutable, and safe to share between threads.
class TokenIndex;

// Fails with kUnsupported if the vocabulary cannot spell all of JSON.
std::shared_ptr<const TokenIndex> IndexTokens(const Tokenizer& tokenizer);

// A compiled JSON Schema, tied to no vocabulary. Immutable, and safe to share between threads.
struct Schema;

// Fails with kUnsupported for a keyword that is not enforced, and with kInvalidArgument for a
// schema that is malformed, unsatisfiable or past a limit. Messages give `source` and the place.
std::shared_ptr<const Schema> CompileSchema(std::string_view text, std::string source);

// How far one answer has come through a schema. It depends only on the tokens accepted so far.
class Constraint {
 public:
  // `end_tokens` are allowed where the value may end, and nowhere else. Fails with
  // kInvalidArgument if one of them is a character that JSON needs.
  Constraint(std::shared_ptr<const Schema> schema, std::shared_ptr<const TokenIndex> tokens,
             std::vector<int32_t> end_tokens);
  Constraint(const Constraint& other);
  Constraint& operator=(const Constraint& other);
  ~Constraint();

  // Sets the logit of each token that cannot come next to minus infinity, including any past the
  // vocabulary. Some token is always left, unless the value must end and there are no end tokens.
  void Mask(std::span<float> logits);
  // Fails with kInvalidArgument, and changes nothing, if `Mask` would have ruled the token out.
  void Accept(int32_t token);

  // Whether the text so far is a whole value. A number may be whole and still go on.
  bool MayEnd() const;
  // Whether nothing but an end token can follow.
  bool MustEnd() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mx
