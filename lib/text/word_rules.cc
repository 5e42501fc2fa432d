#include "text/word_rules.h"

#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "text/text_pipeline.h"

namespace mx {
namespace {

// The patterns are those in the models' own tokenizer files.
constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr WordRule kWordRules[] = {{"gpt-2"},
                                   {"mpt"},
                                   {"olmo"},
                                   {"refact", "", true},
                                   {"starcoder", "", true},
                                   {"smollm", "", true},
                                   {"llama-bpe", kLlama3Words, false, true, true},
                                   {"llama3", kLlama3Words, false, true, true},
                                   {"dbrx", kLlama3Words},
                                   {"qwen2", kQwenWords},
                                   {"tekken", kTekkenWords, false, true, true}};

// Files write one rule in many ways, so rules are told apart by what they do to this.
std::vector<std::string> WordsOfProbe(const Json& pre_tokenizer) {
  constexpr std::string_view kProbe =
      "We'll I'M camelCase (x)1234567 a  12\t.5\r\n\n  \n!?/\n/ \u00E9e\u0301\u00B2 "
      "\u4E2D\u6587,\u3042a $+_\U0001F600  ";
  std::vector<std::string> words;
  TextPipeline(Json::Of(nullptr, ""), pre_tokenizer)
      .SplitWords(kProbe, Placing::kStart,
                  [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

}  // namespace

nlohmann::json WordRule::PreTokenizer() const {
  nlohmann::json steps = nlohmann::json::array();
  if (splits_digits_first) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  if (!pattern.empty())
    steps.push_back(
        {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}});
  steps.push_back(
      {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", pattern.empty()}});
  return {{"type", "Sequence"}, {"pretokenizers", steps}};
}

std::span<const WordRule> WordRules() { return kWordRules; }

const WordRule* FindWordRule(const Json& tokenizer) {
  const std::vector<std::string> words = WordsOfProbe(tokenizer["pre_tokenizer"]);
  for (const WordRule& rule : kWordRules) {
    if (rule.whole_words_first == tokenizer["model"]["ignore_merges"].BoolOr(false) &&
        WordsOfProbe(Json::Of(rule.PreTokenizer(), "")) == words) {
      return &rule;
    }
  }
  return nullptr;
}

}  // namespace mx
