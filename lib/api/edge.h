// What every exported function does at the boundary: validate, call, catch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include <mx/mx.h>

#include "base/error.h"
#include "base/failure.h"
#include "base/host.h"
#include "base/thread.h"

namespace mx::api {

mx_error* NewError(const Failure& failure) noexcept;
mx_buffer* NewBuffer(std::span<const std::byte> bytes);
inline mx_buffer* NewBuffer(std::string_view text) {
  return NewBuffer(std::as_bytes(std::span(text)));
}

template <class Body>
mx_error* Guard(const Body& body) noexcept {
  const BorrowedThread thread;
  try {
    body();
    return nullptr;
  } catch (...) {
    return NewError(Failure::FromCurrentException());
  }
}

template <class T>
T& Require(T* pointer, std::string_view name) {
  if (pointer == nullptr) Fail(Code::kInvalidArgument, "{} is NULL", name);
  if constexpr (requires { pointer->home; }) {
    if (!pointer->home.IsCurrent()) {
      Fail(Code::kInvalidArgument,
           "{} was made before this process was forked; load the model again in the child", name);
    }
  }
  return *pointer;
}

// In a forked child, what has threads or locks cannot be taken apart, and so is left.
template <class Handle>
void FreeAtHome(Handle* handle) {
  const BorrowedThread thread;
  if (handle != nullptr && handle->home.IsCurrent()) delete handle;
}

template <class T>
std::span<T> Array(T* data, int64_t count, std::string_view name) {
  if (count < 0) Fail(Code::kInvalidArgument, "{} has a negative length", name);
  return {count > 0 ? &Require(data, name) : nullptr, static_cast<size_t>(count)};
}

inline std::string_view Text(const char* text, int64_t length, std::string_view name) {
  if (length == -1) return &Require(text, name);
  return {Array(text, length, name).data(), static_cast<size_t>(length)};
}

inline std::string_view Name(const char* text, std::string_view name) {
  return Text(text, -1, name);
}

template <class Enum>
Enum CheckedEnum(int32_t value, Enum last, std::string_view name) {
  if (value < 0 || value > static_cast<int32_t>(last)) {
    Fail(Code::kInvalidArgument, "{} has the unknown value {}", name, value);
  }
  return static_cast<Enum>(value);
}

size_t CheckedStructSize(int64_t struct_size, std::string_view name);

// A copy of a caller's struct of any version. Fields that it lacks are zero, and fields that we
// lack must be.
template <class Struct>
Struct ReadStruct(const Struct* given, std::string_view name) {
  Struct copy{};
  if (given == nullptr) return copy;
  const size_t size = CheckedStructSize(given->struct_size, name);
  const auto* bytes = reinterpret_cast<const char*>(given);
  const size_t known = std::min(size, sizeof copy);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    Fail(Code::kUnsupported, "{} sets a field from a later version of mx", name);
  }
  std::memcpy(&copy, given, known);
  return copy;
}

// A caller's struct to fill. It is checked first, so that no work is done for nothing.
template <class Struct>
class Output {
 public:
  Output(Struct* target, std::string_view name)
      : target_(&Require(target, name)), size_(CheckedStructSize(target->struct_size, name)) {}

  void Write(Struct value) const {
    value.struct_size = target_->struct_size;
    std::memcpy(target_, &value, std::min(size_, sizeof value));
  }

 private:
  Struct* target_;
  size_t size_;
};

// Longer than any wait, and short enough not to overflow the clock.
inline Clock::duration FromMilliseconds(int64_t count) {
  return std::chrono::milliseconds(std::min(count, int64_t{1} << 40));
}

}  // namespace mx::api
