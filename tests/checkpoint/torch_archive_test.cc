#include "checkpoint/torch_archive.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "checkpoint/tensor_group.h"
#include "support/checkpoints.h"
#include "support/zip_bytes.h"

namespace mx {
namespace {

// The values of a 2 x 2 view of the 32-bit integers from 0 to 5, as GPTQ's tensors are stored.
std::vector<int32_t> ReadIntegerView(char offset, char row_stride, char column_stride) {
  using namespace std::string_literals;
  const std::string pickle =
      "}\x8c\1wctorch._utils\n_rebuild_tensor_v2\n"
      "((Nctorch\nIntStorage\n\x8c\1ktQK"s +
      offset + "K\2K\2\x86K" + row_stride + 'K' + column_stride + "\x86tRs.";
  const test::TempFolder folder;
  const std::string path = folder.Write(
      "model.bin",
      test::ZipBytes({{"a/data.pkl", pickle}, {"a/data/k", test::LittleEndian(0, 1, 2, 3, 4, 5)}}));
  return ReadValues<int32_t>(ReadTorchArchive(std::make_shared<File>(path)).at("w"), 0, 4);
}

TEST(TorchArchive, ViewsOfIntegersKeepTheirOffsetsAndStrides) {
  EXPECT_THAT(ReadIntegerView(2, 2, 1), testing::ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(ReadIntegerView(1, 1, 3), testing::ElementsAre(1, 4, 2, 5));
}

TEST(TorchArchive, AViewMayNotHaveMoreThanItsStorageHolds) {
  EXPECT_THAT([] { ReadIntegerView(3, 2, 1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("past the end")));
  EXPECT_THAT([] { ReadIntegerView(0, 0, 1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("repeats")));
}

}  // namespace
}  // namespace mx
