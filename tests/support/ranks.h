#pragma once

#include <functional>

#include "support/harness.h"

namespace mx::test {

// Runs `body` as each of `count` ranks at once, on a thread for each, over loopback.
void RunRanks(int count, const std::function<void(const mx_rank_options&)>& body);

}  // namespace mx::test
