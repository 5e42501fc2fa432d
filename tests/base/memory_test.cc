#include "base/memory.h"

#include <vector>

#include <gtest/gtest.h>

#include "base/error.h"

namespace mx {
namespace {

// 160 units, of which a sixteenth is left spare.
class Budget : public testing::Test {
 protected:
  static constexpr int64_t kUnit = 100;

  Budget() {
    budget_.SetCache(CacheOf(experts_));
    budget_.SetLesserCache(CacheOf(pages_));
  }

  static MemoryBudget::Cache CacheOf(std::vector<MemoryBudget::Lease>& leases) {
    const auto shrink = [&leases] {
      if (leases.empty()) return false;
      leases.pop_back();
      return true;
    };
    return {shrink, [&leases] { return std::ssize(leases) * kUnit; }};
  }

  void GrowExperts() {
    while (MemoryBudget::Lease lease = budget_.TakeIfSpare(kUnit)) experts_.push_back(lease);
  }

  MemoryBudget budget_{160 * kUnit};
  std::vector<MemoryBudget::Lease> experts_;
  std::vector<MemoryBudget::Lease> pages_;
};

TEST_F(Budget, CachesGiveWayBeforeTheMarginDoes) {
  GrowExperts();
  EXPECT_EQ(experts_.size(), 150);
  const MemoryBudget::Lease session = budget_.Take(7 * kUnit, "a session");
  EXPECT_EQ(experts_.size(), 143);
  EXPECT_TRUE(budget_.Take(153 * kUnit, "all the rest"));
}

TEST_F(Budget, WhatCanNeverFitEvictsNothing) {
  GrowExperts();
  EXPECT_THROW(budget_.Take(161 * kUnit, "too much"), Error);
  budget_.Check(160 * kUnit, "everything");
  EXPECT_EQ(experts_.size(), 150);
}

TEST_F(Budget, IdlePagesDoNotKeepExpertsOut) {
  for (int i = 0; i < 140; ++i) pages_.push_back(budget_.Take(kUnit, "a page"));
  GrowExperts();
  EXPECT_EQ(pages_.size(), 10);
  EXPECT_EQ(experts_.size(), 140);
}

}  // namespace
}  // namespace mx
