#include <cstdlib>

#include <gtest/gtest.h>

int main(int argc, char** argv) {
  // Property tests are quick and repeatable unless RC_PARAMS asks for more.
  setenv("RC_PARAMS", "seed=1 max_success=30", /*replace=*/0);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
