// The kinds of value that an option takes.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include <CLI/CLI.hpp>

#include "text_input.h"

namespace mx::cli {

// CLI11 alone would read "010" as octal, clamp what overflows, and let "nan" past a range.
template <class Number>
Number ParseNumber(std::string_view text, Number min, Number max) {
  const std::string typed(text);
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(' ')));
  Number value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !(value >= min && value <= max)) {
    throw CLI::ValidationError(std::format("'{}' is not a number from {} to {}", typed, min, max));
  }
  return value;
}

// `target` is a number, an optional one, or a list, which is typed with commas.
template <class Number, class Target>
CLI::Option* AddNumber(CLI::App& command, const std::string& flag, Target& target, Number min,
                       Number max, const std::string& help) {
  const auto parse = [&target, flag, min, max](const std::string& text) {
    try {
      if constexpr (requires { target.push_back(min); }) {
        std::istringstream items(text + ",");
        for (std::string item; std::getline(items, item, ',');) {
          target.push_back(ParseNumber(item, min, max));
        }
      } else {
        target = ParseNumber(text, min, max);
      }
    } catch (const CLI::ValidationError& error) {
      throw CLI::ValidationError(flag, error.what());
    }
  };
  return command.add_option_function<std::string>(flag, parse, help)->type_name("N");
}

template <class Target>
CLI::Option* AddCount(CLI::App& command, const std::string& flag, Target& target, int32_t min,
                      const std::string& help) {
  return AddNumber(command, flag, target, min, INT32_MAX, help);
}

inline void AddChoice(CLI::App& command, const std::string& flag, int32_t& value,
                      const std::vector<std::string>& names, const std::string& help) {
  const auto choose = [&value, names](const std::string& name) {
    value = static_cast<int32_t>(std::ranges::find(names, name) - names.begin());
  };
  command.add_option_function<std::string>(flag, choose, help)->check(CLI::IsMember(names));
}

// `text` gets the contents of the file that the option names.
template <class Text>
void AddFileText(CLI::App& command, const std::string& flag, Text& text, const std::string& help) {
  const auto read = [&text](const std::string& path) {
    const std::string contents = TextInput(path).ReadAll();
    if (contents.empty() || contents.contains('\0')) {
      throw std::runtime_error(path + " is empty, or is not UTF-8 text");
    }
    text = contents;
  };
  command.add_option_function<std::string>(flag, read, help)->type_name("FILE");
}

}  // namespace mx::cli
