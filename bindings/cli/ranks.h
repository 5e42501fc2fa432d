#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "commands.h"

namespace mx::cli {

// This process's place among the ranks that the arguments ask for. Only rank 0 runs the command.
class RankPlace {
 public:
  // For --ranks N, forks the others, so there must be no thread yet.
  explicit RankPlace(const RankArguments& arguments);
  RankPlace(const RankPlace&) = delete;
  RankPlace& operator=(const RankPlace&) = delete;
  // Ends any that it has started and that are still there.
  ~RankPlace();

  // Points `options` into this object.
  void Apply(mx_model_options& options) const;
  // The one that they meet in, if it was made for this run.
  void RemoveFolder();
  // Waits for those that it has started.
  void Reap();

 private:
  std::string folder_;
  bool owns_folder_ = false;
  std::string network_interface_;
  std::optional<mx_rank_options> options_;
  std::vector<pid_t> children_;
};

}  // namespace mx::cli
