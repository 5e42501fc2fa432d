// Makes the calls that mx depends on fail. This program replaces operator new and pthread_create,
// and the linker sends mx's calls of the C library here.
#pragma once

#include <cstdint>

namespace mx::test {

enum class Fault { kAllocation, kFile, kThreadStart, kBackendCall };

// Fails the call of that kind that comes after `skipped` others and, if `lasting`, all later ones.
void PlantFault(Fault kind, int64_t skipped, bool lasting);
void ClearFault();
// Counts one call, and says whether it is to fail.
bool Strikes(Fault kind);
int64_t FaultsStruck();

// The main thread meets faults only while one of these lives. Other threads always do.
class Exposure {
 public:
  Exposure();
  Exposure(const Exposure&) = delete;
  Exposure& operator=(const Exposure&) = delete;
  ~Exposure();
};

struct Holdings {
  int64_t blocks = 0;
  int64_t mapped_bytes = 0;
  int64_t descriptors = 0;
};

Holdings CurrentHoldings();

}  // namespace mx::test
