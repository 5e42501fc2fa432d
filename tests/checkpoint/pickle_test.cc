#include "checkpoint/pickle.h"

#include <random>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "base/error.h"

namespace mx {
namespace {

using namespace std::string_view_literals;

// {"w": a transposed 2 x 3 view, from value 1 of the F16 storage "0"}
constexpr std::string_view kOneTensor =
    "\x80\x02"
    "ccollections\nOrderedDict\nq\0)Rq\1X\1\0\0\0w"
    "ctorch._utils\n_rebuild_tensor_v2\n"
    "((X\7\0\0\0storagectorch\nHalfStorage\nX\1\0\0\0"
    "0X\3\0\0\0cpuK\7tQK\1K\2K\3\x86K\1K\2\x86\x89h\0)RtRs."sv;

TEST(Pickle, DescribesAView) {
  const PickledTensor tensor = ReadPickledTensors(kOneTensor, "test").at("w");
  EXPECT_EQ(tensor.storage_key, "0");
  EXPECT_EQ(tensor.type_name, "F16");
  EXPECT_EQ(tensor.offset, 1);
  EXPECT_THAT(tensor.shape, testing::ElementsAre(2, 3));
  EXPECT_THAT(tensor.strides, testing::ElementsAre(1, 2));
}

TEST(Pickle, ATensorMayNotComeTwice) {
  std::string twice(kOneTensor.substr(0, kOneTensor.size() - 2));
  twice += "q\2sX\1\0\0\0wh\2s."sv;
  EXPECT_THAT([&] { ReadPickledTensors(twice, "test"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("twice")));
}

TEST(Pickle, EveryCutIsRefused) {
  for (size_t length = 0; length < kOneTensor.size(); ++length) {
    EXPECT_THROW(ReadPickledTensors(kOneTensor.substr(0, length), "test"), Error) << length;
  }
}

TEST(Pickle, DeepNestingIsRefusedWithoutRecursion) {
  EXPECT_THROW(ReadPickledTensors(")" + std::string(200'000, '\x85') + ".", "test"), Error);
}

RC_GTEST_PROP(Pickle, DamageGivesAnErrorOrSoundViews, (uint32_t seed)) {
  std::mt19937 random(seed);
  for (int round = 0; round < 100; ++round) {
    std::string bytes(kOneTensor);
    bytes[random() % bytes.size()] = bytes[random() % bytes.size()];
    bytes.erase(random() % bytes.size(), random() % 2);
    try {
      for (const auto& [name, tensor] : ReadPickledTensors(bytes, "test")) {
        RC_ASSERT(tensor.offset >= 0 && tensor.shape.size() == tensor.strides.size());
      }
    } catch (const Error& error) {
      RC_ASSERT(error.code() == Code::kBadFile || error.code() == Code::kUnsupported);
    }
  }
}

}  // namespace
}  // namespace mx
