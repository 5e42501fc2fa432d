#pragma once

#include <string>
#include <vector>

#include "runtime/rank_options.h"

namespace mx {

// Where ranks that have no connections yet swap addresses: a file for each, in a shared folder.
class Rendezvous : Pinned {
 public:
  explicit Rendezvous(const RankOptions& options)
      : options_(options), own_file_(FileOf(options.rank)) {}
  // Removes this rank's file, so every rank must have read it by then.
  ~Rendezvous();

  // Gives every rank's text, or fails at the deadline and names the ranks that did not come.
  std::vector<std::string> Share(const std::string& own) const;

 private:
  Path FileOf(int rank) const;
  void Publish(const std::string& bytes) const;

  const RankOptions& options_;
  Path own_file_;
};

}  // namespace mx
