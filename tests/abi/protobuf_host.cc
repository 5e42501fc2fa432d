// Linked beside the C example, this uses the system's protobuf before main and after it.
#include <cstdio>
#include <string>

#include <google/protobuf/wrappers.pb.h>

namespace {

void PrintThroughProtobuf(const std::string& text) {
  google::protobuf::StringValue sent;
  google::protobuf::StringValue received;
  sent.set_value(text);
  if (received.ParseFromString(sent.SerializeAsString())) std::puts(received.value().c_str());
}

struct Host {
  Host() noexcept { PrintThroughProtobuf("before"); }
  ~Host() { PrintThroughProtobuf("after"); }
} const host;

}  // namespace
