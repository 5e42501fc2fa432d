#include "api/edge.h"

#include <string>
#include <vector>

#include "runtime/device_list.h"
#include "text/utf8.h"

struct mx_error {
  mx::Code code;
  std::string message;
};

struct mx_buffer {
  std::vector<std::byte> bytes;  // and a NUL
};

namespace mx::api {
namespace {

constexpr int64_t kMaxStructSize = 4096;

// Short enough to be built without allocating.
mx_error* OutOfMemory() {
  static mx_error error = {Code::kOutOfMemory, "out of memory"};
  return &error;
}

}  // namespace

mx_error* NewError(const Failure& failure) noexcept {
  try {
    // Messages quote names from files, which must not reach a log or terminal as commands.
    return new mx_error{failure.code(), Printable(failure.message())};
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  }
}

mx_buffer* NewBuffer(std::span<const std::byte> bytes) {
  std::vector<std::byte> copy(bytes.size() + 1);
  std::ranges::copy(bytes, copy.begin());
  return new mx_buffer{std::move(copy)};
}

size_t CheckedStructSize(int64_t struct_size, std::string_view name) {
  if (struct_size < 8 || struct_size > kMaxStructSize || struct_size % 4 != 0) {
    Fail(Code::kInvalidArgument, "{} has a struct_size of {}; start it from MX_INIT", name,
         struct_size);
  }
  return struct_size;
}

}  // namespace mx::api

using namespace mx::api;

const char* mx_version() { return MX_VERSION_STRING; }

mx_code mx_error_code(const mx_error* error) {
  return error != nullptr ? static_cast<mx_code>(error->code) : MX_OK;
}

const char* mx_error_message(const mx_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void mx_error_free(mx_error* error) {
  if (error != OutOfMemory()) delete error;
}

const void* mx_buffer_data(const mx_buffer* buffer) {
  return buffer != nullptr ? buffer->bytes.data() : nullptr;
}

int64_t mx_buffer_size(const mx_buffer* buffer) {
  return buffer != nullptr ? std::ssize(buffer->bytes) - 1 : 0;
}

void mx_buffer_free(mx_buffer* buffer) { delete buffer; }

mx_error* mx_parse_size(const char* text, int64_t* bytes) {
  return Guard([&] { Require(bytes, "bytes") = mx::ParseByteCount(Name(text, "text")); });
}
