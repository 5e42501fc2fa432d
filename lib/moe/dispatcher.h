#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "moe/expert_directory.h"
#include "moe/expert_runner.h"
#include "moe/rank_exchange.h"
#include "moe/routing_record.h"

namespace mx {

// Groups rows by expert, and runs each group on the devices that hold the expert.
class Dispatcher {
 public:
  // `ranks` is null in a process that works alone.
  Dispatcher(const MoeShape& shape, Backend& backend,
             std::span<const std::unique_ptr<ExpertDevice>> devices, RankExchange* ranks);

  // Runs the `choices` of the listed `rows` of `in`, and notes in each choice which row of `out`
  // has its result.
  void Run(const ExpertTable& table, int64_t layer, Rows in, std::span<const int32_t> rows,
           std::span<Choice> choices, Rows out, std::span<DeviceWork> work);

 private:
  void GroupByExpert(std::span<const int32_t> rows, std::span<Choice> choices);
  void Assign(const ExpertTable& table, int64_t layer);
  void ShareAmongReplicas(int64_t expert, std::span<const Replica> replicas, int64_t first,
                          int64_t count);
  void AddTask(int64_t expert, const Replica& replica, int64_t first, int64_t count);

  const MoeShape& shape_;
  std::span<const std::unique_ptr<ExpertDevice>> devices_;
  RankExchange* ranks_;
  ExpertRunner runner_;

  // Expert e's rows are grouped_rows_[group_ends_[e - 1], group_ends_[e]).
  std::vector<int32_t> grouped_rows_;
  std::vector<int32_t> group_ends_;
  std::vector<RemoteTask> remote_;
  std::vector<int64_t> loads_;
};

}  // namespace mx
