#include "text/word_rules.h"

#include <string>
#include <vector>

#include <boost/json/value.hpp>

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
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeekCuts[] = {
    R"([\r\n])",
    R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293})"
    R"(\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A})"
    R"(\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556})"
    R"(\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF})"
    R"(\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D})"
    R"(\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-)"
    R"(\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC})"
    R"(\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC})"
    R"(\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128})"
    R"(\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E})"
    R"(\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3})"
    R"(\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E})"
    R"(\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A})"
    R"(\x{10400}-\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-)"
    R"(\x{10CF2}\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)",
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)",
    R"(\s+$)", R"([\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+)"};
constexpr std::string_view kDeepSeekV3Cuts[] = {
    R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{309F}\x{30A0}-\x{30FF}]+)"};
constexpr std::string_view kDeepSeekV3Words =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|)"
    R"( ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr WordRule kWordRules[] = {
    {"gpt-2"},
    {"mpt"},
    {"olmo"},
    {"refact", "", true},
    {"starcoder", "", true},
    {"smollm", "", true},
    {"llama-bpe", kLlama3Words, false, true, true},
    {"llama3", kLlama3Words, false, true, true},
    {"dbrx", kLlama3Words},
    {"qwen2", kQwenWords},
    {"tekken", kTekkenWords, false, true, true},
    {"gpt-4o", kGpt4oWords, false, true},
    {"deepseek-llm", R"(\p{N})", false, false, true, kDeepSeekCuts},
    {"deepseek-v3", kDeepSeekV3Words, false, false, true, kDeepSeekV3Cuts}};

// Files write one rule in many ways, so rules are told apart by what they do to this.
std::vector<std::string> WordsOfProbe(const Json& pre_tokenizer) {
  constexpr std::string_view kProbe =
      "We'll I'M camelCase (x)1234567 a  12\t.5\r\n\n  \n!?/\n/ \u00E9e\u0301\u00B2 "
      "\u4E2D\u6587,\u3042a $+_\U0001F600  ";
  std::vector<std::string> words;
  TextPipeline(Json::Null(""), pre_tokenizer)
      .SplitWords(kProbe, Placing::kStart,
                  [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

}  // namespace

JsonObject WordRule::PreTokenizer() const {
  JsonArray steps;
  if (splits_digits_first) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  const auto split = [&](std::string_view regex) {
    steps.push_back({{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", regex}}}});
  };
  for (const std::string_view regex : earlier_patterns) split(regex);
  if (!pattern.empty()) split(pattern);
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
