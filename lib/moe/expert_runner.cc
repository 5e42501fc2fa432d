#include "moe/expert_runner.h"

#include <algorithm>
#include <exception>
#include <numeric>

#include "moe/placement.h"

namespace mx {

ExpertRunner::ExpertRunner(Backend& backend, std::span<const std::unique_ptr<ExpertDevice>> devices)
    : backend_(backend), devices_(devices), wait_order_(devices.size()), tasks_(devices.size()) {
  std::iota(wait_order_.begin(), wait_order_.end(), 0);
  std::ranges::stable_partition(wait_order_,
                                [&](int64_t d) { return devices[d]->info().works_in_wait; });
}

void ExpertRunner::Clear() {
  for (std::vector<ExpertTask>& tasks : tasks_) tasks.clear();
}

bool ExpertRunner::NeedsCopies(int64_t device) const {
  return !tasks_[device].empty() && !backend_.on_host() && !devices_[device]->info().is_gpu;
}

// Whatever fails, every device that has started is waited for: it is still using the buffers.
void ExpertRunner::Run(Rows in, Rows out, std::span<DeviceWork> work) {
  Rows host_in = in;
  Rows host_out = out;
  if (std::ranges::any_of(wait_order_, [&](int64_t device) { return NeedsCopies(device); })) {
    host_in = backend_.Read(in);
    host_out.data = host_outputs_.Reserve<float>(out.count * out.stride);
  }

  std::exception_ptr failure;
  DeviceSet started = 0;
  const auto submit = [&](bool trunk) {
    for (int64_t device = 0; device < std::ssize(devices_); ++device) {
      if (tasks_[device].empty() || devices_[device]->info().has_trunk != trunk) continue;
      const bool copies = NeedsCopies(device);
      devices_[device]->Submit(copies ? host_in : in, tasks_[device], copies ? host_out : out);
      started |= Only(device);
    }
  };
  try {
    // Rows leave the trunk's GPU in the order of its work, so they go before its own experts start.
    submit(/*trunk=*/false);
    for (const int64_t device : wait_order_) {
      if ((started & Only(device)) != 0) devices_[device]->Start();
    }
    submit(/*trunk=*/true);
  } catch (...) {
    failure = std::current_exception();
  }
  for (const int64_t device : wait_order_) {
    if ((started & Only(device)) == 0) continue;
    try {
      work[device].seconds += devices_[device]->Wait();
      work[device].cache += devices_[device]->TakeCacheCounts();
      for (const ExpertTask& task : tasks_[device]) {
        const int64_t count = std::ssize(task.input_rows);
        work[device].rows += count;
        if (!NeedsCopies(device)) continue;
        backend_.Write(host_out.Slice(task.first_output, count),
                       out.Slice(task.first_output, count));
      }
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mx
