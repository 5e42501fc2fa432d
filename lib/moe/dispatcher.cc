#include "moe/dispatcher.h"

#include <algorithm>
#include <array>
#include <exception>
#include <numeric>

namespace mx {

Dispatcher::Dispatcher(const MoeShape& shape,
                       std::span<const std::unique_ptr<ExpertDevice>> devices)
    : shape_(shape),
      devices_(devices),
      wait_order_(devices.size()),
      group_ends_(shape.experts),
      tasks_(devices.size()),
      loads_(devices.size()) {
  std::iota(wait_order_.begin(), wait_order_.end(), 0);
  std::ranges::stable_partition(wait_order_,
                                [&](int64_t d) { return devices[d]->info().works_in_wait; });
  for (std::vector<ExpertTask>& tasks : tasks_) tasks.reserve(shape.experts);
}

void Dispatcher::Run(const ExpertTable& table, int64_t layer, Rows in,
                     std::span<const int32_t> rows, std::span<Choice> choices, Rows out,
                     std::span<DeviceWork> work) {
  GroupByExpert(rows, choices);
  Assign(table, layer);
  Execute(in, out, work);
}

void Dispatcher::GroupByExpert(std::span<const int32_t> rows, std::span<Choice> choices) {
  const int64_t per_row = shape_.experts_per_token;
  std::ranges::fill(group_ends_, 0);
  for (const int32_t row : rows) {
    for (const Choice& choice : choices.subspan(row * per_row, per_row)) {
      if (!choice.dropped()) ++group_ends_[choice.expert];
    }
  }
  // Each entry starts at its group's beginning, and filling the group moves it to the end.
  std::exclusive_scan(group_ends_.begin(), group_ends_.end(), group_ends_.begin(), 0);
  grouped_rows_.resize(rows.size() * per_row);
  for (const int32_t row : rows) {
    for (Choice& choice : choices.subspan(row * per_row, per_row)) {
      if (choice.dropped()) continue;
      choice.slot = group_ends_[choice.expert]++;
      grouped_rows_[choice.slot] = row;
    }
  }
}

void Dispatcher::Assign(const ExpertTable& table, int64_t layer) {
  for (std::vector<ExpertTask>& tasks : tasks_) tasks.clear();
  std::ranges::fill(loads_, 0);
  // Replicated experts come last, to fill in around the load that cannot move.
  for (const bool replicated : {false, true}) {
    for (int64_t expert = 0, first = 0; expert < shape_.experts; first = group_ends_[expert++]) {
      const int64_t count = group_ends_[expert] - first;
      if (count == 0) continue;
      const std::span<const Replica> replicas = table.at(layer, expert);
      if (!replicated && replicas.size() == 1) AddTask(replicas[0], first, count);
      if (replicated && replicas.size() > 1) ShareAmongReplicas(replicas, first, count);
    }
  }
}

// Each row goes to the replica whose device would finish it first.
void Dispatcher::ShareAmongReplicas(std::span<const Replica> replicas, int64_t first,
                                    int64_t count) {
  std::array<int64_t, kMaxDevices> shares{};
  const auto finish = [&](const Replica& replica) {
    const int64_t rows = loads_[replica.device] + shares[replica.device] + 1;
    return static_cast<double>(rows) / devices_[replica.device]->info().speed;
  };
  for (int64_t row = 0; row < count; ++row) {
    ++shares[std::ranges::min_element(replicas, {}, finish)->device];
  }
  for (const Replica& replica : replicas) {
    if (shares[replica.device] > 0) AddTask(replica, first, shares[replica.device]);
    first += shares[replica.device];
  }
}

void Dispatcher::AddTask(const Replica& replica, int64_t first, int64_t count) {
  tasks_[replica.device].push_back(
      {replica.weights.get(), std::span(grouped_rows_).subspan(first, count), first});
  loads_[replica.device] += count;
}

// Whatever fails, every device that has started is waited for: it is still using the buffers.
void Dispatcher::Execute(Rows in, Rows out, std::span<DeviceWork> work) {
  std::exception_ptr failure;
  DeviceSet started = 0;
  try {
    for (int64_t device = 0; device < std::ssize(devices_); ++device) {
      if (tasks_[device].empty()) continue;
      devices_[device]->Submit(in, tasks_[device], out);
      started |= Only(device);
    }
  } catch (...) {
    failure = std::current_exception();
  }
  for (const int64_t device : wait_order_) {
    if ((started & Only(device)) == 0) continue;
    try {
      work[device].seconds += devices_[device]->Wait();
      work[device].rows += loads_[device];
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mx
