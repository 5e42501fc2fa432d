#pragma once

#include <string>
#include <string_view>

#include "chat/value.h"

namespace mx::chat {

// Undefined if `json` is not valid or passes a limit, with the reason in `fault`.
// Its strings count as a user's.
Value ParseJson(std::string_view json, std::string* fault = nullptr);

}  // namespace mx::chat
