// The filters, tests, methods and functions that templates may use.
#pragma once

#include <string_view>

#include "chat/operators.h"
#include "chat/value.h"

namespace mx::chat {

struct Arguments {
  List listed;
  Dict named;
};

// Each fails with kUnsupported on a name, or a named argument, that it does not know.
Value ApplyFilter(std::string_view name, const Value& subject, const Arguments& arguments,
                  Budget& budget);
bool ApplyTest(std::string_view name, const Value& subject, const Arguments& arguments,
               Budget& budget);
Value CallMethod(std::string_view name, const Value& subject, const Arguments& arguments,
                 Budget& budget);

// `namespace` gives the dict that its namespace starts as.
constexpr std::string_view kFunctionNames[] = {"dict", "namespace", "raise_exception", "range",
                                               "strftime_now"};
Value CallFunction(std::string_view name, const Arguments& arguments, Budget& budget);

}  // namespace mx::chat
