#include "base/thread.h"

#include <pthread.h>
#include <sched.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace mx {
namespace {

// A new thread inherits its creator's mask, which leaves no moment at which it could be signalled.
class BlockedSignals : Pinned {
 public:
  BlockedSignals() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_SETMASK, &signals, &saved_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_{};
};

}  // namespace

std::thread StartThread(std::function<void()> body, std::span<const int> cpus) {
  const BlockedSignals blocked;
  const DefaultFloatMode inherited_mode;
  try {
    std::thread thread(std::move(body));
    pthread_setname_np(thread.native_handle(), "mx");
    if (!cpus.empty()) {
      cpu_set_t mask;
      CPU_ZERO(&mask);
      for (const int cpu : cpus) CPU_SET(cpu, &mask);
      pthread_setaffinity_np(thread.native_handle(), sizeof mask, &mask);
    }
    return thread;
  } catch (const std::system_error& error) {
    Fail(Code::kOutOfMemory, "cannot start a thread: {}", error.what());
  }
}

DefaultFloatMode::DefaultFloatMode() {
  std::fegetenv(&saved_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatMode::~DefaultFloatMode() { std::fesetenv(&saved_); }

}  // namespace mx
