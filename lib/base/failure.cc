#include "base/failure.h"

#include <filesystem>
#include <new>

namespace mx {

Failure Failure::FromCurrentException() noexcept {
  Failure failure(Code::kInternal);
  try {
    try {
      throw;
    } catch (const Error& error) {
      failure.code_ = error.code();
      failure.message_ = error.what();
    } catch (const std::bad_alloc&) {
      failure.code_ = Code::kOutOfMemory;
    } catch (const std::filesystem::filesystem_error& error) {
      const bool no_memory = error.code() == std::errc::not_enough_memory;
      failure.code_ = no_memory ? Code::kOutOfMemory : Code::kIo;
      failure.message_ = error.what();
    } catch (const std::exception& error) {
      failure.message_ = error.what();
    }
  } catch (...) {  // a foreign exception, or no memory for the message
    failure.message_.clear();
  }
  return failure;
}

const char* Failure::message() const {
  if (!message_.empty()) return message_.c_str();
  switch (code_) {
    case Code::kOutOfMemory:
      return "out of memory";
    case Code::kCancelled:
      return "the step was cancelled";
    case Code::kTimedOut:
      return "the step passed its deadline";
    default:
      return "an error whose description was lost";
  }
}

}  // namespace mx
