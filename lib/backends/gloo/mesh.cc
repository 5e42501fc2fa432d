// The Gloo plugin: a Mesh over TCP.
#include <ifaddrs.h>

#include <cstring>
#include <format>
#include <future>
#include <mutex>

#include <gloo/common/store.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include "backends/own_plugins.h"
#include "base/error.h"
#include "plugin_build.h"

namespace mx {
namespace {

using gloo::transport::UnboundBuffer;

constexpr uint64_t kNoticeSlot = 1;
constexpr uint64_t kTransferSlot = 2;
constexpr std::chrono::hours kForever{24 * 365 * 100};

// Gloo sets one key for each rank, its number, and then reads the others'.
class SharedAddresses : public gloo::IStore {
 public:
  explicit SharedAddresses(ShareWithRanks share) : share_(share) {}

  void set(const std::string& /*key*/, const std::vector<char>& data) override {
    addresses_ = share_({data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string& address = addresses_.at(std::stoi(key));
    return {address.begin(), address.end()};
  }
  void wait(const std::vector<std::string>& /*keys*/,
            const std::chrono::milliseconds& /*timeout*/) override {}

  // Gloo calls the rest only on a store that has its second interface.
  bool has_v2_support() override { return false; }
  std::vector<std::vector<char>> multi_get(const std::vector<std::string>& /*keys*/) override {
    Refuse();
  }
  void multi_set(const std::vector<std::string>& /*keys*/,
                 const std::vector<std::vector<char>>& /*values*/) override {
    Refuse();
  }
  void append(const std::string& /*key*/, const std::vector<char>& /*value*/) override { Refuse(); }
  int64_t add(const std::string& /*key*/, int64_t /*value*/) override { Refuse(); }

 private:
  [[noreturn]] static void Refuse() {
    Fail(Code::kInternal, "Gloo used a part of its store that mx does not have");
  }

  ShareWithRanks share_;
  std::vector<std::string> addresses_;
};

// Turns Gloo's exceptions into ours, less the place in its source that they start with.
template <class Call, class... Arguments>
void Translating(Call call, std::format_string<const Arguments&...> context,
                 const Arguments&... arguments) {
  try {
    call();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view text = error.what();
    const size_t place_ends = text.starts_with('[') ? text.find("] ") : std::string_view::npos;
    Fail(Code::kDevice, "{}: {}", std::format(context, arguments...),
         place_ends == std::string_view::npos ? text : text.substr(place_ends + 2));
  }
}

// Gloo leaks its list of addresses when it finds none.
void RequireAddress(const std::string& interface) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;  // Gloo will say why
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (entry->ifa_name == interface && (family == AF_INET || family == AF_INET6)) return;
  }
  Fail(Code::kDevice, "there is no network interface '{}' with an address", interface);
}

// On a thread of ours, so that Gloo's own inherits its blocked signals.
std::shared_ptr<gloo::transport::Device> OpenSocket(const std::string& interface) {
  if (!interface.empty()) RequireAddress(interface);
  std::packaged_task<std::shared_ptr<gloo::transport::Device>()> open([&] {
    gloo::transport::tcp::attr settings;
    settings.iface = interface;
    return gloo::transport::tcp::CreateDevice(settings);
  });
  auto opened = open.get_future();
  StartThread(std::ref(open)).join();
  return opened.get();
}

class GlooMesh : public Mesh {
 public:
  GlooMesh(const MeshOptions& options, ShareWithRanks share)
      : timeout_(Milliseconds(options.timeout)), listening_(options.count) {
    Translating(
        [&] {
          context_ =
              OpenSocket(options.network_interface)->createContext(options.rank, options.count);
        },
        "cannot listen on the interface '{}'", options.network_interface);
    context_->setTimeout(timeout_);
    never_filled_ = Wrap({});
    Translating(
        [&] { context_->createAndConnectAllPairs(std::make_shared<SharedAddresses>(share)); },
        "rank {} cannot connect to the others from the interface '{}'", options.rank,
        options.network_interface);
  }

  void AllToAll(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    std::vector<std::unique_ptr<UnboundBuffer>> buffers;
    for (const Transfer& receive : receives) {
      buffers.push_back(Wrap(receive.bytes));
      With(receive.peer, [&] { buffers.back()->recv(receive.peer, kTransferSlot); });
    }
    for (const Transfer& send : sends) {
      buffers.push_back(Wrap(send.bytes));
      With(send.peer, [&] { buffers.back()->send(send.peer, kTransferSlot); });
    }
    auto next = buffers.begin();
    for (const Transfer& receive : receives)
      With(receive.peer, [&] { (*next++)->waitRecv(timeout_); });
    for (const Transfer& send : sends) With(send.peer, [&] { (*next++)->waitSend(timeout_); });
  }

  void Notify(int peer, std::span<const std::byte> notice) override {
    const auto buffer = Wrap(notice);
    With(peer, [&] {
      buffer->send(peer, kNoticeSlot);
      buffer->waitSend(timeout_);
    });
  }

  void Listen(int peer, std::span<std::byte> notice) override {
    {
      const std::lock_guard lock(mutex_);
      listening_[peer] = Wrap(notice);
    }
    With(peer, [&] {
      listening_[peer]->recv(peer, kNoticeSlot);
      if (!listening_[peer]->waitRecv(kForever)) throw std::runtime_error("closed");
    });
  }

  void Close() noexcept override {
    try {
      never_filled_->waitRecv(std::chrono::milliseconds(1));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // A wait that times out is Gloo's one public way to fail every connection.
    }
    // That does not reach a notice that has half arrived.
    const std::lock_guard lock(mutex_);
    for (const auto& buffer : listening_) {
      if (buffer) buffer->abortWaitRecv();
    }
  }

 private:
  template <class Call>
  static void With(int peer, Call call) {
    Translating(call, "the connection to rank {} is lost", peer);
  }

  std::unique_ptr<UnboundBuffer> Wrap(std::span<const std::byte> bytes) {
    return context_->createUnboundBuffer(const_cast<std::byte*>(bytes.data()), bytes.size());
  }

  std::chrono::milliseconds timeout_;
  std::shared_ptr<gloo::transport::Context> context_;
  std::unique_ptr<UnboundBuffer> never_filled_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<UnboundBuffer>> listening_;
};

class Plugin final : public GlooPlugin {
 public:
  std::unique_ptr<Mesh> Connect(const MeshOptions& options, ShareWithRanks share) const override {
    return std::make_unique<GlooMesh>(options, share);
  }
};

}  // namespace
}  // namespace mx

const void* mx_own_plugin(const char* build) {
  static const mx::Plugin plugin;
  return std::strcmp(build, MX_PLUGIN_BUILD) == 0 ? static_cast<const mx::GlooPlugin*>(&plugin)
                                                  : nullptr;
}
