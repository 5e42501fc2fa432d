// The example plugin under the kind "test", with hooks for watching it and making it go wrong.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include <mx/backend.h>

namespace mx::test {

// One at a time. It must outlive the models that use a "test:N" device.
struct TestPlugin {
  TestPlugin();
  TestPlugin(const TestPlugin&) = delete;
  TestPlugin& operator=(const TestPlugin&) = delete;
  ~TestPlugin();

  static const mx_backend& Table();

  // Each returns false to make the call fail.
  std::function<bool()> on_open = [] { return true; };
  std::function<bool()> on_load = [] { return true; };
  std::function<bool()> on_submit = [] { return true; };
  std::function<bool()> on_wait = [] { return true; };
  std::function<bool(const mx_backend_expert&)> accepts = [](const auto&) { return true; };
  // Runs when the outputs have been written.
  std::function<void(const mx_backend_batch&)> tamper = [](const auto&) {};

  std::atomic<int64_t> loads = 0;
  std::atomic<int64_t> evictions = 0;
  std::atomic<int64_t> open_devices = 0;
};

}  // namespace mx::test
