#include "support/ranks.h"

#include <future>

namespace mx::test {

void RunRanks(int count, const std::function<void(const mx_rank_options&)>& body) {
  const TempFolder folder;
  const std::string rendezvous = folder.path();
  std::vector<std::future<void>> running;
  for (int rank = 0; rank < count; ++rank) {
    mx_rank_options options = MX_INIT(mx_rank_options);
    options.rank = rank;
    options.count = count;
    options.rendezvous = rendezvous.c_str();
    running.push_back(std::async(std::launch::async, body, options));
  }
  for (std::future<void>& rank : running) rank.get();
}

}  // namespace mx::test
