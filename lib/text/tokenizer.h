#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/folder.h"
#include "base/json.h"
#include "base/pinned.h"

namespace mx {

// How SentencePiece-style vocabularies write a space.
constexpr std::string_view kSpaceMark = "\u2581";

struct Piece {
  // What the token adds to decoded text; not always whole characters.
  std::string bytes;
  // A control token adds nothing, and `bytes` is its name.
  bool control = false;
};

struct EncodeOptions {
  bool add_bos = false;
  bool parse_control = false;
  // The text goes on from earlier text, so no space is put in front of it.
  bool continues = false;
};

// Immutable, and safe to share between threads.
class Tokenizer : Pinned {
 public:
  static std::shared_ptr<const Tokenizer> Open(const File& file);
  static std::shared_ptr<const Tokenizer> Open(const Folder& folder);
  static std::shared_ptr<const Tokenizer> OpenGguf(const Json& metadata);
  static std::string_view ChooseFile(const Folder& folder);
  static bool IsIn(const Folder& folder);

  virtual ~Tokenizer() = default;

  std::vector<int32_t> Encode(std::string_view text, EncodeOptions options) const;

  int64_t size() const { return std::ssize(pieces_); }
  // Ids that only pad a model's vocabulary have no text.
  const Piece& piece(int32_t id) const;

  std::optional<int32_t> bos() const { return bos_; }
  // Whether sequences usually start with a BOS token.
  bool adds_bos() const { return adds_bos_ && bos_; }
  // Whether encoding puts a space in front of the text, which decoding must drop.
  bool prefixes_space() const { return prefixes_space_; }

 protected:
  virtual void EncodeValid(std::string_view text, EncodeOptions options,
                           std::vector<int32_t>& ids) const = 0;
  void SetPiece(int32_t id, Piece piece);
  // Places in a word are counted in 32 bits.
  static void CheckWordLength(std::string_view word);

  std::optional<int32_t> bos_;
  bool adds_bos_ = false;
  bool prefixes_space_ = false;

 private:
  void ApplyBosSettings(const Json& tokenizer_config);

  std::vector<Piece> pieces_;
};

// The byte that a piece such as "<0x0A>" stands for.
std::optional<char> ParseBytePiece(std::string_view piece);

}  // namespace mx
