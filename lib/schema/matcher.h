#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "schema/shapes.h"
#include "schema/string_matcher.h"

namespace mx::schema {

// Reads JSON a byte at a time, and refuses any byte after which no valid value could be finished.
//
// All alternatives of a union agree on where brackets and quotes are, so there is one stack, and
// each level lists the shapes that still fit. Ambiguity thus adds up and never multiplies.
//
// A Cursor is a cheap copy of a position. Its tables stay here and only grow, and stepping from a
// cursor discards what was added after it, which suits a depth-first search of a vocabulary.
class Matcher {
 public:
  enum class Phase : uint8_t {
    kBeforeValue,
    kArrayStart,
    kObjectStart,
    kBeforeKey,
    kKey,
    kBeforeColon,
    kString,
    kNumber,
    kWord,
    kAfterValue,
    kDone
  };

  struct Cursor {
    Phase phase = Phase::kBeforeValue;
    // Of the whitespace just read: its line breaks, and the blanks after the last.
    uint8_t breaks = 0;
    uint16_t blanks = 0;
    int32_t level = 0;
    Stretch shapes;  // of the string, number or word being read
    Stretch number;
    const char* rest_of_word = nullptr;
    StringCursor string;
    // The sizes of the other tables.
    int32_t level_count = 1;
    int32_t key_count = 0;
    int32_t id_count = 0;
  };

  explicit Matcher(const Schema& schema) : schema_(&schema), levels_(1) {}

  // After false, the cursor is of no further use.
  bool Step(Cursor& at, uint8_t byte);
  bool IsWhole(const Cursor& at) const;
  // Where any `n` characters that need no escape can come next, and no longer run of them can: n.
  // Runs are looked at up to the length `longest`.
  static std::optional<int64_t> RoomForText(const Cursor& at, int64_t longest);
  // Frees what only earlier cursors need.
  void Keep(Cursor& at);

 private:
  // An open array or object, or the top. Never changed by a step, which adds a new one instead.
  struct Level {
    int32_t parent = -1;
    int32_t depth = 0;
    Kind kind = Kind::kNull;
    Stretch shapes;
    int32_t count = 0;  // of finished values
    int32_t last_key = -1;
  };
  struct Key {
    int32_t previous;
    LiteralId name;  // -1 if the schema does not have it
    Stretch text;
  };

  bool Dispatch(Cursor& at, uint8_t byte);
  bool StepWhitespace(Cursor& at, uint8_t byte) const;
  bool StepPunctuation(Cursor& at, uint8_t byte);
  bool StepNumber(Cursor& at, uint8_t byte);

  bool StartValue(Cursor& at, uint8_t byte);
  void StartString(Cursor& at);
  bool StartKey(Cursor& at);
  bool StartNext(Cursor& at);
  bool EndString(Cursor& at);
  bool EndKey(Cursor& at);
  bool EndContainer(Cursor& at);
  // The value is valid for those of `shapes` that pass.
  bool EndValue(Cursor& at, Stretch shapes, FunctionRef<bool(const Shape&)> passes);

  ChoiceId Inner(const Level& level, const Shape& shape) const;
  bool Fits(const Level& level, int32_t nesting) const;
  bool HasRoomForValue(const Level& level) const;
  bool HasNeededKeys(const Level& level, const Shape& shape) const;
  Progress MatchNumber(const Cursor& at) const;
  LiteralId FindLiteral(std::u32string_view text) const;

  Stretch Filter(Stretch shapes, FunctionRef<bool(const Shape&)> passes);
  Stretch SortIdsFrom(int32_t begin);
  int32_t Add(const Level& level);
  int32_t IdCount() const { return static_cast<int32_t>(ids_.size()); }
  std::span<const int32_t> Ids(Stretch s) const {
    return std::span(ids_).subspan(s.begin, s.size());
  }
  const Shape& ShapeAt(int32_t index) const { return schema_->shapes[ids_[index]]; }
  std::u32string_view Text(Stretch s) const {
    return std::u32string_view(text_).substr(s.begin, s.size());
  }
  std::string_view Number(const Cursor& at) const {
    return std::string_view(digits_).substr(at.number.begin, at.number.size());
  }

  const Schema* schema_;
  std::vector<Level> levels_;
  std::vector<Key> keys_;
  std::vector<int32_t> ids_;  // sorted lists of shapes and of literals
  std::u32string text_;
  std::string digits_;
};

}  // namespace mx::schema
