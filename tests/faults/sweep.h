// Runs a script of calls once for each place at which a fault can strike it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <mx/mx.h>

#include "faults/injection.h"

namespace mx::test {

// One run of a script. What it records must not depend on the fault.
class Trial {
 public:
  Trial() = default;
  Trial(Fault kind, int64_t skipped, bool lasting)
      : kind_(kind), skipped_(skipped), lasting_(lasting) {}

  // Calls meet faults only between these two.
  void Begin();
  void End();

  // A call that fails must give the fault's own code, leave what is watched as it was, and succeed
  // when it is made again.
  template <class Function, class... Arguments>
  void Call(Function function, Arguments... arguments) {
    Attempt([&] { return function(arguments...); });
  }

  // For a function whose last parameter receives a handle. That is freed with no memory to be had.
  template <class Handle, class Function, class... Arguments>
  std::shared_ptr<Handle> Open(void (*free_handle)(Handle*), Function function,
                               Arguments... arguments) {
    Handle* handle = nullptr;
    Call(function, arguments..., &handle);
    return {handle, [=, this](Handle* held) { WithNoMemory([&] { free_handle(held); }); }};
  }

  // For one that gives a buffer.
  template <class Function, class... Arguments>
  void RecordBuffer(Function function, Arguments... arguments) {
    const auto buffer = Open(mx_buffer_free, function, arguments...);
    Record(mx_buffer_data(buffer.get()), mx_buffer_size(buffer.get()));
  }

  void Record(const void* bytes, size_t size);
  void Watch(std::function<std::string()> state) { watched_ = std::move(state); }

  const std::string& transcript() const { return transcript_; }
  bool met_fault() const { return met_fault_; }

 private:
  void Attempt(const std::function<mx_error*()>& call);
  void WithNoMemory(const std::function<void()>& action);

  Fault kind_ = Fault::kAllocation;
  int64_t skipped_ = INT64_MAX;
  bool lasting_ = false;
  bool under_way_ = false;
  bool met_fault_ = false;
  int64_t struck_before_ = 0;
  std::function<std::string()> watched_ = [] { return ""; };
  std::string transcript_;
};

using Script = std::function<void(Trial&)>;

// Each trial has a process of its own, and must leak nothing. Reports through GoogleTest.
void Sweep(const Script& script, std::initializer_list<Fault> kinds);

// Likewise, in a process that has never called mx, so that faults strike what is set up only once.
// Returns whether all passed.
bool SweepFirstUse(const Script& script);

}  // namespace mx::test
