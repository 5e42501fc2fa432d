// A file of any size as a stream of checked payloads; see session.proto.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <session.pb.h>

#include "base/file.h"

namespace mx {

class FrameWriter {
 public:
  explicit FrameWriter(AppendBytes append) : append_(append) {}

  void Write(std::string_view payload);

 private:
  AppendBytes append_;
  proto::Frame frame_;
  std::string bytes_;
};

// It fails with kBadFile, and names the place.
class FrameReader {
 public:
  explicit FrameReader(const File& file) : file_(file) {}

  // The payload lasts until the next call.
  const std::string& Read(int64_t max_bytes);
  void ExpectEnd() const;

 private:
  const File& file_;
  int64_t offset_ = 0;
  proto::Frame frame_;
  std::string bytes_;
};

}  // namespace mx
