#include "base/host.h"

#include <pthread.h>

namespace mx {
namespace {

// Only a new child writes it, while it has one thread. Asking for the process id instead would cost
// every call a system call.
int forks_so_far = 0;
[[maybe_unused]] const int kCountingForks =
    pthread_atfork(nullptr, nullptr, [] { ++forks_so_far; });

locale_t CLocale() {
  static const locale_t locale = newlocale(LC_ALL_MASK, "C", nullptr);
  return locale;
}

}  // namespace

BorrowedThread::BorrowedThread() : locale_(uselocale(CLocale())) {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
}

BorrowedThread::~BorrowedThread() {
  uselocale(locale_);
  pthread_setcancelstate(cancel_state_, nullptr);
}

HomeProcess::HomeProcess() : forks_(forks_so_far) {}

bool HomeProcess::IsCurrent() const { return forks_ == forks_so_far; }

}  // namespace mx
