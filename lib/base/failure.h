#pragma once

#include <string>

#include "base/error.h"

namespace mx {

// An error as a value, to be handed to another thread or across the C ABI.
class Failure {
 public:
  // With the code's usual message, and without allocating.
  explicit Failure(Code code) noexcept : code_(code) {}
  // Call inside a catch block.
  static Failure FromCurrentException() noexcept;

  Code code() const { return code_; }
  const char* message() const;
  [[noreturn]] void Throw() const { throw Error(code_, message()); }

 private:
  Code code_;
  std::string message_;
};

}  // namespace mx
