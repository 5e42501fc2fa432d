#include "schema/matcher.h"

#include <algorithm>
#include <utility>

namespace mx::schema {
namespace {

constexpr int kMaxLineBreaks = 2;
constexpr int kMaxIndentPerLevel = 4;
// A model that does not know a required name would otherwise invent others for ever.
constexpr int kSpareKeys = 4;

std::optional<Kind> KindStartedBy(uint8_t byte) {
  if (byte == '-' || (byte >= '0' && byte <= '9')) return Kind::kNumber;
  switch (byte) {
    case 'n':
      return Kind::kNull;
    case 't':
      return Kind::kTrue;
    case 'f':
      return Kind::kFalse;
    case '"':
      return Kind::kString;
    case '[':
      return Kind::kArray;
    case '{':
      return Kind::kObject;
    default:
      return std::nullopt;
  }
}

template <class Table>
void Truncate(Table& table, int32_t size) {
  if (std::ssize(table) > size) table.resize(size);
}

}  // namespace

bool Matcher::Step(Cursor& at, uint8_t byte) {
  Truncate(levels_, at.level_count);
  Truncate(keys_, at.key_count);
  Truncate(ids_, at.id_count);
  Truncate(text_, at.string.text.end);
  Truncate(digits_, at.number.end);
  if (!Dispatch(at, byte)) return false;
  at.level_count = static_cast<int32_t>(levels_.size());
  at.key_count = static_cast<int32_t>(keys_.size());
  at.id_count = IdCount();
  return true;
}

bool Matcher::IsWhole(const Cursor& at) const {
  return at.phase == Phase::kDone ||
         (at.phase == Phase::kNumber && at.level == 0 && MatchNumber(at) == Progress::kWhole);
}

std::optional<int64_t> Matcher::RoomForText(const Cursor& at, int64_t longest) {
  const StringCursor& string = at.string;
  if ((at.phase != Phase::kString && at.phase != Phase::kKey) ||
      string.phase != StringCursor::Phase::kBetweenCharacters) {
    return std::nullopt;
  }
  const int64_t room = string.free_length - string.text.size();
  if (room >= longest) return longest;
  return string.literals.empty() && string.formats == 0 ? std::optional(room) : std::nullopt;
}

void Matcher::Keep(Cursor& at) {
  std::vector<int32_t> kept;
  const auto keep = [&](Stretch& stretch) {
    const std::span<const int32_t> ids = Ids(stretch);
    stretch.begin = static_cast<int32_t>(kept.size());
    kept.insert(kept.end(), ids.begin(), ids.end());
    stretch.end = static_cast<int32_t>(kept.size());
  };
  // With room for all, nothing can fail half way.
  kept.reserve(at.id_count);
  keep(at.shapes);
  keep(at.string.literals);
  for (int32_t level = at.level; level > 0; level = levels_[level].parent) {
    keep(levels_[level].shapes);
  }
  ids_.assign(kept.begin(), kept.end());
  at.id_count = IdCount();
}

bool Matcher::Dispatch(Cursor& at, uint8_t byte) {
  switch (at.phase) {
    case Phase::kKey:
    case Phase::kString:
      if (byte == '"' && at.string.phase == StringCursor::Phase::kBetweenCharacters) {
        return at.phase == Phase::kKey ? EndKey(at) : EndString(at);
      }
      return StringMatcher(*schema_, ids_, text_, at.string).Step(byte);
    case Phase::kNumber:
      return StepNumber(at, byte);
    case Phase::kWord:
      if (static_cast<char>(byte) != *at.rest_of_word++) return false;
      return *at.rest_of_word != '\0' || EndValue(at, at.shapes, [](const Shape&) { return true; });
    case Phase::kDone:
      return false;
    default:
      if (byte <= ' ') return StepWhitespace(at, byte);
      at.breaks = 0;
      at.blanks = 0;
      return StepPunctuation(at, byte);
  }
}

// A gap is at most a space, then line breaks, then an indent that suits the depth.
bool Matcher::StepWhitespace(Cursor& at, uint8_t byte) const {
  if (byte == '\n') {
    const bool indented = std::exchange(at.blanks, 0) > 0 && at.breaks > 0;
    return !indented && ++at.breaks <= kMaxLineBreaks;
  }
  if (at.breaks == 0) return byte == ' ' && ++at.blanks == 1;
  return (byte == ' ' || byte == '\t') &&
         ++at.blanks <= kMaxIndentPerLevel * levels_[at.level].depth;
}

bool Matcher::StepPunctuation(Cursor& at, uint8_t byte) {
  switch (at.phase) {
    case Phase::kArrayStart:
      return byte == ']' ? EndContainer(at) : StartValue(at, byte);
    case Phase::kObjectStart:
      return byte == '}' ? EndContainer(at) : byte == '"' && StartKey(at);
    case Phase::kBeforeKey:
      return byte == '"' && StartKey(at);
    case Phase::kBeforeColon:
      at.phase = Phase::kBeforeValue;
      return byte == ':';
    case Phase::kAfterValue:
      if (byte == ',') return StartNext(at);
      return (levels_[at.level].kind == Kind::kArray ? byte == ']' : byte == '}') &&
             EndContainer(at);
    default:
      return StartValue(at, byte);
  }
}

bool Matcher::StepNumber(Cursor& at, uint8_t byte) {
  if (KindStartedBy(byte) == Kind::kNumber || byte == '.' || byte == '+' || byte == 'e' ||
      byte == 'E') {
    digits_ += static_cast<char>(byte);
    ++at.number.end;
    return MatchNumber(at) != Progress::kDead;
  }
  if (byte != ',' && byte != ']' && byte != '}' && byte != ' ' && byte != '\n') return false;
  const auto passes = [&](const Shape& shape) {
    return shape.numbers.Match(Number(at)) == Progress::kWhole;
  };
  return EndValue(at, at.shapes, passes) && Dispatch(at, byte);
}

bool Matcher::StartValue(Cursor& at, uint8_t byte) {
  const std::optional<Kind> kind = KindStartedBy(byte);
  if (!kind) return false;
  const Level level = levels_[at.level];
  const int32_t begin = IdCount();
  if (at.level == 0) ids_.push_back(kRoot);
  for (int32_t i = level.shapes.begin; i < level.shapes.end; ++i) {
    ids_.push_back(Inner(level, ShapeAt(i)));
  }
  // Shapes are numbered in the order of their choices, so they come out sorted too.
  const Stretch choices = SortIdsFrom(begin);
  for (int32_t i = choices.begin; i < choices.end; ++i) {
    for (const ShapeId id : schema_->choices[ids_[i]].shapes()) {
      const Shape& shape = schema_->shapes[id];
      if (shape.kind == kind && Fits(level, shape.nesting)) ids_.push_back(id);
    }
  }
  const Stretch shapes = {choices.end, IdCount()};
  if (shapes.empty()) return false;

  if (kind >= Kind::kArray) {
    at.phase = kind == Kind::kArray ? Phase::kArrayStart : Phase::kObjectStart;
    at.level = Add({.parent = at.level, .depth = level.depth + 1, .kind = *kind, .shapes = shapes});
    return true;
  }
  at.shapes = shapes;
  if (kind == Kind::kNumber) {
    at.phase = Phase::kNumber;
    at.number.begin = at.number.end;
    return StepNumber(at, byte);
  }
  if (kind == Kind::kString) {
    StartString(at);
  } else {
    at.phase = Phase::kWord;
    at.rest_of_word = kind == Kind::kNull ? "ull" : kind == Kind::kTrue ? "rue" : "alse";
  }
  return true;
}

void Matcher::StartString(Cursor& at) {
  at.phase = Phase::kString;
  at.string = {.text = {at.string.text.end, at.string.text.end}, .literals = {}};
  const int32_t begin = IdCount();
  for (int32_t i = at.shapes.begin; i < at.shapes.end; ++i) {
    const Shape& shape = ShapeAt(i);
    ids_.insert(ids_.end(), shape.literals.begin(), shape.literals.end());
    if (shape.format != nullptr) {
      at.string.formats |= 1 << (shape.format - StringFormats().data());
    } else if (shape.literals.empty()) {
      at.string.free_length = std::max(at.string.free_length, shape.count.max);
    }
  }
  at.string.literals = SortIdsFrom(begin);
}

bool Matcher::StartKey(Cursor& at) {
  at.phase = Phase::kKey;
  at.string = {.text = {at.string.text.end, at.string.text.end}, .literals = {}};
  const Level& level = levels_[at.level];
  const int32_t begin = IdCount();
  for (int32_t i = level.shapes.begin; i < level.shapes.end; ++i) {
    const Shape& shape = ShapeAt(i);
    if (Fits(level, schema_->choices[shape.rest].nesting) &&
        (level.count < std::ssize(shape.properties) + kSpareKeys || HasNeededKeys(level, shape))) {
      at.string.free_length = Count().max;
      return true;
    }
    for (const Property& property : shape.properties) {
      if (Fits(level, schema_->choices[property.value].nesting)) ids_.push_back(property.name);
    }
  }
  SortIdsFrom(begin);
  std::vector<bool> used(level.last_key >= 0 ? schema_->literals.size() : 0);
  for (int32_t key = level.last_key; key >= 0; key = keys_[key].previous) {
    if (keys_[key].name >= 0) used[keys_[key].name] = true;
  }
  const auto is_used = [&](LiteralId name) { return !used.empty() && used[name]; };
  ids_.erase(std::remove_if(ids_.begin() + begin, ids_.end(), is_used), ids_.end());
  at.string.literals = {begin, IdCount()};
  return !at.string.literals.empty();
}

bool Matcher::StartNext(Cursor& at) {
  if (levels_[at.level].kind == Kind::kArray) {
    at.phase = Phase::kBeforeValue;
    return HasRoomForValue(levels_[at.level]);
  }
  at.phase = Phase::kBeforeKey;
  Cursor trial = at;
  return StartKey(trial);
}

bool Matcher::EndString(Cursor& at) {
  const std::u32string_view text = Text(at.string.text);
  const LiteralId literal = at.string.literals.empty() ? -1 : FindLiteral(text);
  at.string.literals = {};
  return EndValue(at, at.shapes, [&](const Shape& shape) {
    if (!shape.literals.empty()) return std::ranges::binary_search(shape.literals, literal);
    if (shape.format != nullptr) return shape.format->match(text) == Progress::kWhole;
    return shape.count.Contains(std::ssize(text));
  });
}

bool Matcher::EndKey(Cursor& at) {
  const std::u32string_view text = Text(at.string.text);
  Level level = levels_[at.level];
  for (int32_t key = level.last_key; key >= 0; key = keys_[key].previous) {
    if (Text(keys_[key].text) == text) return false;
  }
  keys_.push_back({level.last_key, FindLiteral(text), at.string.text});
  level.last_key = static_cast<int32_t>(keys_.size() - 1);
  at.level = Add(level);
  at.phase = Phase::kBeforeColon;
  at.string.literals = {};
  return HasRoomForValue(level);
}

bool Matcher::EndContainer(Cursor& at) {
  const Level level = levels_[at.level];
  at.level = level.parent;
  return EndValue(at, level.shapes, [&](const Shape& shape) {
    return level.kind == Kind::kArray ? level.count >= shape.count.min
                                      : HasNeededKeys(level, shape);
  });
}

bool Matcher::EndValue(Cursor& at, Stretch shapes, FunctionRef<bool(const Shape&)> passes) {
  const Stretch valid = Filter(shapes, passes);
  if (valid.empty()) return false;
  at.shapes = {};
  at.phase = at.level == 0 ? Phase::kDone : Phase::kAfterValue;
  if (at.level == 0) return true;
  Level level = levels_[at.level];
  level.shapes = Filter(level.shapes, [&](const Shape& shape) {
    const Choice& choice = schema_->choices[Inner(level, shape)];
    const std::span<const int32_t> ids = Ids(valid);
    const auto found = std::ranges::lower_bound(ids, choice.begin);
    return found != ids.end() && *found < choice.end;
  });
  ++level.count;
  at.level = Add(level);
  return true;
}

// What the next value in an array, or that of the last key in an object, has to be.
ChoiceId Matcher::Inner(const Level& level, const Shape& shape) const {
  return level.kind == Kind::kArray ? shape.Item(level.count)
                                    : shape.Member(keys_[level.last_key].name).value;
}

// Starting only what can be finished within the limit also keeps out what cannot be at all.
bool Matcher::Fits(const Level& level, int32_t nesting) const {
  return level.depth + nesting <= kMaxNesting;
}

bool Matcher::HasRoomForValue(const Level& level) const {
  return std::ranges::any_of(Ids(level.shapes), [&](ShapeId id) {
    return Fits(level, schema_->choices[Inner(level, schema_->shapes[id])].nesting);
  });
}

bool Matcher::HasNeededKeys(const Level& level, const Shape& shape) const {
  int64_t missing = std::ranges::count_if(shape.properties, &Property::needed);
  for (int32_t key = level.last_key; key >= 0 && missing > 0; key = keys_[key].previous) {
    if (shape.Member(keys_[key].name).needed()) --missing;
  }
  return missing == 0;
}

Progress Matcher::MatchNumber(const Cursor& at) const {
  Progress best = Progress::kDead;
  for (int32_t i = at.shapes.begin; i < at.shapes.end && best != Progress::kWhole; ++i) {
    best = std::max(best, ShapeAt(i).numbers.Match(Number(at)));
  }
  return best;
}

LiteralId Matcher::FindLiteral(std::u32string_view text) const {
  const std::vector<std::u32string>& literals = schema_->literals;
  const auto found = std::lower_bound(literals.begin(), literals.end(), text);
  const bool known = found != literals.end() && *found == text;
  return known ? static_cast<LiteralId>(found - literals.begin()) : -1;
}

Stretch Matcher::Filter(Stretch shapes, FunctionRef<bool(const Shape&)> passes) {
  const int32_t begin = IdCount();
  for (int32_t i = shapes.begin; i < shapes.end; ++i) {
    if (passes(ShapeAt(i))) ids_.push_back(ShapeId{ids_[i]});
  }
  return {begin, IdCount()};
}

// Drops repeats too.
Stretch Matcher::SortIdsFrom(int32_t begin) {
  const auto first = ids_.begin() + begin;
  if (!std::is_sorted(first, ids_.end())) std::sort(first, ids_.end());
  ids_.erase(std::unique(first, ids_.end()), ids_.end());
  return {begin, IdCount()};
}

int32_t Matcher::Add(const Level& level) {
  levels_.push_back(level);
  return static_cast<int32_t>(levels_.size() - 1);
}

}  // namespace mx::schema
