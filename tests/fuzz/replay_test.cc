#include <filesystem>
#include <random>
#include <vector>

#include <gtest/gtest.h>

#include "base/file.h"
#include "fuzz/target.h"

namespace mx::fuzz {
namespace {

std::string Mutated(std::string bytes, std::mt19937& random) {
  if (bytes.empty()) return bytes;
  const size_t at = random() % bytes.size();
  const size_t length = 1 + random() % 16;
  switch (random() % 4) {
    case 0:
      return bytes.erase(at, length);
    case 1:
      return bytes.insert(random() % bytes.size(), bytes.substr(at, length));
    case 2:
      return bytes.substr(0, at);
    default:
      bytes[at] = static_cast<char>(random());
      return bytes;
  }
}

TEST(Fuzz, EveryTargetTakesItsCorpusAndSeededMutationsOfIt) {
  constexpr int kMutations = 20;
  for (const auto& [name, target] : Targets()) {
    const Path folder = Path(MX_FUZZ_CORPUS) / name;
    const std::vector<std::string> files = ListFolder(folder);
    EXPECT_FALSE(files.empty()) << name << " has no corpus";
    for (const std::string& file : files) {
      const std::string bytes = ReadFile(folder / file, 1 << 20);
      EXPECT_NO_THROW(fuzz::Run(target, bytes)) << name << '/' << file;
      std::mt19937 random(1);
      for (int i = 0; i < kMutations; ++i) {
        EXPECT_NO_THROW(fuzz::Run(target, Mutated(bytes, random)))
            << name << '/' << file << ' ' << i;
      }
    }
  }
}

}  // namespace
}  // namespace mx::fuzz
