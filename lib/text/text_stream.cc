#include "text/text_stream.h"

#include <algorithm>

#include "text/utf8.h"

namespace mx {

TextStream::TextStream(const Tokenizer& tokenizer, std::span<const int32_t> history)
    : tokenizer_(&tokenizer) {
  at_start_ = std::ranges::all_of(history, [&](int32_t id) { return tokenizer.piece(id).control; });
  // An unfinished character has at most three bytes, and so lies in the last three tokens.
  std::string unused;
  for (const int32_t id : history.last(std::min<size_t>(history.size(), 3))) Push(id, unused);
}

void TextStream::Push(int32_t id, std::string& text) {
  const Piece& piece = tokenizer_->piece(id);
  if (piece.control) return Flush(text);
  const bool drop_space = at_start_ && tokenizer_->prefixes_space() && piece.bytes.starts_with(' ');
  at_start_ = false;
  partial_character_.append(piece.bytes, drop_space ? 1 : 0);
  DrainUtf8(partial_character_, text, /*flush=*/false);
}

void TextStream::Flush(std::string& text) { DrainUtf8(partial_character_, text, /*flush=*/true); }

std::string Decode(const Tokenizer& tokenizer, std::span<const int32_t> ids) {
  std::string text;
  TextStream stream(tokenizer);
  for (const int32_t id : ids) stream.Push(id, text);
  stream.Flush(text);
  return text;
}

}  // namespace mx
