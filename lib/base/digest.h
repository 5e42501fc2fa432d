#pragma once

#include <cstdint>
#include <string_view>

namespace mx {

// FNV-1a, for noticing a mistake. Unlike std::hash, it is the same on every machine.
class Digest {
 public:
  void Add(std::string_view bytes) {
    for (const uint8_t byte : bytes) state_ = (state_ ^ byte) * 0x100000001B3;
  }
  // Never negative.
  int64_t value() const { return static_cast<int64_t>(state_ >> 1); }

 private:
  uint64_t state_ = 0xCBF29CE484222325;
};

}  // namespace mx
