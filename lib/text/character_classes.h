// The classes of character that `tokenizers` tests for without a pattern.
#pragma once

#include <cstdint>

namespace mx {

// For the Digits pre-tokenizer.
bool IsNumeric(int32_t code_point);
// Beside one of these, an added token that must be a whole word does not match.
bool IsWordCharacter(int32_t code_point);

}  // namespace mx
