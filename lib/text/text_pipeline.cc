#include "text/text_pipeline.h"

#include <format>
#include <map>
#include <utility>

#include "base/error.h"
#include "text/character_classes.h"
#include "text/character_map.h"
#include "text/regex.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace mx {
namespace {

using Emit = TextPipeline::Emit;

constexpr size_t kMaxSteps = 32;
constexpr size_t kMaxInsertedBytes = 64;
// Unicode's own forms lengthen a text up to 11 times.
constexpr size_t kMaxGrowth = 32;
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::string InsertedText(const Json& text) {
  if (text.String().size() > kMaxInsertedBytes)
    text.Reject(std::format("within the limit of {} bytes", kMaxInsertedBytes));
  return std::string(text.String());
}

void CheckStepCount(size_t earlier_steps, const Json& step) {
  if (earlier_steps >= kMaxSteps)
    step.Reject(std::format("within the limit of {} steps", kMaxSteps));
}

Regex ParsePattern(const Json& pattern) {
  return pattern["String"] ? Regex::Literal(pattern["String"].String(), pattern.Where())
                           : Regex(pattern["Regex"].String(), pattern.Where());
}

auto Isolating(Regex regex) {
  return [regex = std::move(regex)](std::string_view text, Placing, Emit emit) {
    regex.Split(text, [&](std::string_view part, bool) { emit(part); });
  };
}

auto Removing(Regex regex, bool keep_matches) {
  return [regex = std::move(regex), keep_matches](std::string_view text, Placing, Emit emit) {
    regex.Split(text, [&](std::string_view part, bool matched) {
      if (matched == keep_matches) emit(part);
    });
  };
}

// A match joins the text before it, unless that is a match too.
auto JoiningPrevious(Regex regex) {
  return [regex = std::move(regex)](std::string_view text, Placing, Emit emit) {
    std::string_view waiting;
    regex.Split(text, [&](std::string_view part, bool matched) {
      if (matched) emit({part.begin() - waiting.size(), part.end()});
      waiting = matched ? std::string_view() : part;
    });
    if (!waiting.empty()) emit(waiting);
  };
}

// This takes no pattern, because `tokenizers` knows a later Unicode here than in its patterns.
auto IsolatingDigits(bool singly) {
  return [singly](std::string_view text, Placing, Emit emit) {
    size_t begin = 0;
    bool in_digits = false;
    for (size_t at = 0; at < text.size();) {
      const Character next = FirstCharacter(text.substr(at));
      const bool digit = IsNumeric(next.code_point);
      if (at > 0 && (digit != in_digits || (digit && singly))) {
        emit(text.substr(begin, at - begin));
        begin = at;
      }
      in_digits = digit;
      at += next.length;
    }
    emit(text.substr(begin));
  };
}

void SplitAtWhitespace(std::string_view text, Placing /*placing*/, Emit emit) {
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const Character next = FirstCharacter(text.substr(at));
    if (IsWhitespace(next.code_point)) {
      emit(text.substr(begin, at - begin));  // even if empty, so that no later word counts as first
      begin = at + next.length;
    }
    at += next.length;
  }
  emit(text.substr(begin));
}

}  // namespace

TextPipeline::TextPipeline(const Json& normalizer, const Json& pre_tokenizer) {
  if (normalizer) AddNormalizer(normalizer);
  if (pre_tokenizer) AddSplitter(pre_tokenizer);
}

void TextPipeline::AddNormalizer(const Json& step) {
  const std::map<std::string_view, NormalForm> forms = {{"NFC", NormalForm::kNfc},
                                                        {"NFD", NormalForm::kNfd},
                                                        {"NFKC", NormalForm::kNfkc},
                                                        {"NFKD", NormalForm::kNfkd}};
  CheckStepCount(normalizers_.size(), step);
  const std::string_view type = step["type"].String();
  if (type == "Sequence") {
    step["normalizers"].ForEachItem([&](const Json& inner) { AddNormalizer(inner); });
  } else if (forms.contains(type)) {
    normalizers_.emplace_back([form = forms.at(type)](std::string_view text, Placing) {
      return mx::Normalize(text, form);
    });
  } else if (type == "Prepend") {
    const std::string prefix = InsertedText(step["prepend"]);
    prefixes_space_ = prefixes_space_ || prefix == kSpaceMark;
    normalizers_.emplace_back([prefix](std::string_view text, Placing placing) {
      return std::string(placing == Placing::kContinuation ? "" : prefix).append(text);
    });
  } else if (type == "Precompiled") {
    normalizers_.emplace_back([map = CharacterMap(step["precompiled_charsmap"])](
                                  std::string_view text, Placing) { return map.Apply(text); });
  } else if (type == "Strip") {
    normalizers_.emplace_back([left = step["strip_left"].Bool(),
                               right = step["strip_right"].Bool()](std::string_view text, Placing) {
      return std::string(TrimWhitespace(text, left, right));
    });
  } else if (type == "Replace") {
    normalizers_.emplace_back([regex = ParsePattern(step["pattern"]),
                               content = InsertedText(step["content"])](std::string_view text,
                                                                        Placing) {
      std::string result;
      regex.Split(text,
                  [&](std::string_view part, bool matched) { result += matched ? content : part; });
      return result;
    });
  } else {
    step["type"].RejectAsUnsupported();
  }
}

void TextPipeline::AddSplitter(const Json& step) {
  CheckStepCount(splitters_.size(), step);
  // Words stay raw bytes here, so a step that expects ByteLevel's stand-ins cannot be run.
  if (byte_level_) step.RejectAsUnsupported();
  const std::string_view type = step["type"].String();
  if (type == "Sequence") {
    step["pretokenizers"].ForEachItem([&](const Json& inner) { AddSplitter(inner); });
  } else if (type == "WhitespaceSplit") {
    splitters_.emplace_back(SplitAtWhitespace);
  } else if (type == "Metaspace") {
    AddMetaspace(step);
  } else if (type == "ByteLevel") {
    AddByteLevel(step);
  } else if (type == "Digits") {
    splitters_.emplace_back(IsolatingDigits(step["individual_digits"].BoolOr(false)));
  } else if (type == "Split") {
    const std::string_view behavior = step["behavior"].String();
    const bool invert = step["invert"].BoolOr(false);
    if (behavior == "Isolated") {
      splitters_.emplace_back(Isolating(ParsePattern(step["pattern"])));
    } else if (behavior == "Removed") {
      splitters_.emplace_back(Removing(ParsePattern(step["pattern"]), invert));
    } else if (behavior == "MergedWithPrevious" && !invert) {
      splitters_.emplace_back(JoiningPrevious(ParsePattern(step["pattern"])));
    } else {
      step["behavior"].RejectAsUnsupported();
    }
  } else {
    step["type"].RejectAsUnsupported();
  }
}

void TextPipeline::AddMetaspace(const Json& step) {
  if (step["replacement"].String() != kSpaceMark) step["replacement"].RejectAsUnsupported();
  const std::string scheme =
      step["add_prefix_space"].BoolOr(true) ? step["prepend_scheme"].StringOr("always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    step["prepend_scheme"].RejectAsUnsupported();
  }
  prefixes_space_ = prefixes_space_ || scheme != "never";
  splitters_.emplace_back([scheme](std::string_view text, Placing placing, Emit emit) {
    std::string marked = ReplaceAll(text, " ", kSpaceMark);
    const bool wants_prefix = scheme == "always" ? placing != Placing::kContinuation
                                                 : scheme == "first" && placing == Placing::kStart;
    if (wants_prefix && !marked.starts_with(kSpaceMark)) marked.insert(0, kSpaceMark);
    emit(marked);
  });
  if (step["split"].BoolOr(true)) {
    splitters_.emplace_back(Isolating(Regex("\u2581[^\u2581]*", "Metaspace")));
  }
}

void TextPipeline::AddByteLevel(const Json& step) {
  byte_level_ = true;
  if (step["add_prefix_space"].BoolOr(true)) {
    splitters_.emplace_back([](std::string_view text, Placing placing, Emit emit) {
      const bool as_it_is = placing == Placing::kContinuation || text.starts_with(' ');
      emit(std::string(as_it_is ? "" : " ").append(text));
    });
  }
  if (step["use_regex"].BoolOr(true)) {
    splitters_.emplace_back(Isolating(Regex(kGpt2Words, "ByteLevel")));
  }
}

std::string TextPipeline::Normalize(std::string_view text, Placing placing) const {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers_) {
    result = normalizer(result, placing);
    if (result.size() <= kMaxGrowth * (text.size() + kMaxInsertedBytes)) continue;
    Fail(Code::kBadFile, "the tokenizer's normaliser lengthens the text past the limit of {} times",
         kMaxGrowth);
  }
  return result;
}

void TextPipeline::SplitWords(std::string_view text, Placing placing, Emit emit) const {
  RunSplitters(splitters_, text, placing, emit);
}

void TextPipeline::RunSplitters(std::span<const Splitter> splitters, std::string_view text,
                                Placing placing, Emit emit) {
  if (text.empty()) return;
  if (splitters.empty()) return emit(text);
  splitters[0](text, placing, [&](std::string_view part) {
    RunSplitters(splitters.subspan(1), part, std::exchange(placing, Placing::kLater), emit);
  });
}

}  // namespace mx
