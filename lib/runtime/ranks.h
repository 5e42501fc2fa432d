#pragma once

#include <memory>
#include <vector>

#include "moe/rank_group.h"
#include "runtime/blueprint.h"
#include "runtime/hardware.h"

namespace mx {

// This process among the ranks of a model.
class Ranks : Pinned {
 public:
  // Connects to the others. `hardware` must outlive this object.
  Ranks(const RankOptions& options, Hardware& hardware);

  // Checks that all have the same model, and gives every rank's devices in order: `own` for this
  // rank's, and stand-ins for the rest.
  std::vector<std::unique_ptr<ExpertDevice>> Introduce(
      const Blueprint& blueprint, std::vector<std::unique_ptr<ExpertDevice>> own);

  RankGroup& group() { return *group_; }
  // Null unless every rank's trunk is on a GPU.
  Collective* gpus() { return gpus_.get(); }

  // Returns when every rank has called it.
  void WaitForAll();

 private:
  Hardware& hardware_;
  std::unique_ptr<RankGroup> group_;
  std::unique_ptr<Collective> gpus_;
};

}  // namespace mx
