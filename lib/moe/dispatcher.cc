#include "moe/dispatcher.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace mx {

Dispatcher::Dispatcher(const MoeShape& shape, Backend& backend,
                       std::span<const std::unique_ptr<ExpertDevice>> devices, RankExchange* ranks)
    : shape_(shape),
      devices_(devices),
      ranks_(ranks),
      runner_(backend, devices),
      group_ends_(shape.experts),
      loads_(devices.size()) {}

void Dispatcher::Run(const ExpertTable& table, int64_t layer, Rows in,
                     std::span<const int32_t> rows, std::span<Choice> choices, Rows out,
                     std::span<DeviceWork> work) {
  GroupByExpert(rows, choices);
  Assign(table, layer);
  const auto run_own = [&] { runner_.Run(in, out, work); };
  if (remote_.empty()) return run_own();
  ranks_->Round({layer, in, remote_, out, work}, run_own);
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
  runner_.Clear();
  remote_.clear();
  std::ranges::fill(loads_, 0);
  // Replicated experts come last, to fill in around the load that cannot move.
  for (const bool replicated : {false, true}) {
    for (int64_t expert = 0, first = 0; expert < shape_.experts; first = group_ends_[expert++]) {
      const int64_t count = group_ends_[expert] - first;
      if (count == 0) continue;
      const std::span<const Replica> replicas = table.at(layer, expert);
      if (!replicated && replicas.size() == 1) AddTask(expert, replicas[0], first, count);
      if (replicated && replicas.size() > 1) ShareAmongReplicas(expert, replicas, first, count);
    }
  }
}

// Each row goes to the replica whose device would finish it first.
void Dispatcher::ShareAmongReplicas(int64_t expert, std::span<const Replica> replicas,
                                    int64_t first, int64_t count) {
  std::array<int64_t, kMaxDevices> shares{};
  const auto finish = [&](const Replica& replica) {
    const int64_t rows = loads_[replica.device] + shares[replica.device] + 1;
    return static_cast<double>(rows) / devices_[replica.device]->info().speed;
  };
  for (int64_t row = 0; row < count; ++row) {
    ++shares[std::ranges::min_element(replicas, {}, finish)->device];
  }
  for (const Replica& replica : replicas) {
    if (shares[replica.device] > 0) AddTask(expert, replica, first, shares[replica.device]);
    first += shares[replica.device];
  }
}

void Dispatcher::AddTask(int64_t expert, const Replica& replica, int64_t first, int64_t count) {
  const auto rows = std::span(grouped_rows_).subspan(first, count);
  if (devices_[replica.device]->info().remote_rank >= 0) {
    remote_.push_back({replica.device, expert, rows, first});
  } else {
    runner_.Add(replica.device, {replica.weights.get(), rows, first});
  }
  loads_[replica.device] += count;
}

}  // namespace mx
