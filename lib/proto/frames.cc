#include "proto/frames.h"

#include <algorithm>
#include <array>
#include <span>

#include <google/protobuf/io/coded_stream.h>
#include <zlib.h>

#include "base/error.h"

namespace mx {
namespace {

constexpr int64_t kMaxPayloadBytes = 1 << 30;
// What a Frame adds to its payload, at most.
constexpr int64_t kFrameBytes = 16;

uint32_t ExtendChecksum(uint32_t checksum, std::string_view bytes) {
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

void FrameWriter::Write(std::string_view payload) {
  if (std::ssize(payload) > kMaxPayloadBytes) {
    Fail(Code::kUnsupported, "cannot store a message of {}", FormatBytes(std::ssize(payload)));
  }
  frame_.mutable_payload()->assign(payload);
  frame_.set_checksum(ExtendChecksum(frame_.checksum(), payload));
  std::array<uint8_t, 5> varint{};
  bytes_.assign(varint.data(), google::protobuf::io::CodedOutputStream::WriteVarint32ToArray(
                                   frame_.ByteSizeLong(), varint.data()));
  if (!frame_.AppendToString(&bytes_)) Fail(Code::kInternal, "a frame cannot be serialised");
  append_(bytes_);
}

const std::string& FrameReader::Read(int64_t max_bytes) {
  const int64_t start = offset_;
  const auto require = [&](bool holds, std::string_view fault) {
    if (!holds)
      Fail(Code::kBadFile, "{} is {} in the part from byte {}", file_.name(), fault, start);
  };
  std::array<uint8_t, 5> varint{};
  const int64_t peeked = std::min(std::ssize(varint), file_.size() - offset_);
  file_.ReadAt(offset_, std::as_writable_bytes(std::span(varint).first(peeked)));
  google::protobuf::io::CodedInputStream lengths(varint.data(), varint.size());
  uint64_t length = 0;
  require(lengths.ReadVarint64(&length), "damaged");
  const auto size = static_cast<int64_t>(length);
  require(size - kFrameBytes <= std::min(max_bytes, kMaxPayloadBytes), "damaged");
  offset_ += lengths.CurrentPosition();
  require(size <= file_.size() - offset_, "cut short");

  bytes_.resize(size);
  file_.ReadAt(offset_, std::as_writable_bytes(std::span(bytes_)));
  offset_ += size;
  const uint32_t so_far = frame_.checksum();
  require(frame_.ParseFromString(bytes_) && !frame_.payload().empty() &&
              frame_.checksum() == ExtendChecksum(so_far, frame_.payload()),
          "damaged");
  return frame_.payload();
}

void FrameReader::ExpectEnd() const {
  if (offset_ == file_.size()) return;
  Fail(Code::kBadFile, "{} is damaged: it should end at byte {}", file_.name(), offset_);
}

}  // namespace mx
