// Living in someone else's process.
#pragma once

#include <clocale>

#include "base/pinned.h"
#include "base/thread.h"

namespace mx {

// While it lives, a host's thread has the default floating-point mode and the C locale, and cannot
// be cancelled. The host's own settings then come back.
class BorrowedThread : Pinned {
 public:
  BorrowedThread();
  ~BorrowedThread();

 private:
  DefaultFloatMode float_mode_;
  locale_t locale_;
  int cancel_state_ = 0;
};

// The process that made something. A forked child has its memory, but not its threads, and any lock
// that they held stays locked.
class HomeProcess {
 public:
  HomeProcess();
  bool IsCurrent() const;

 private:
  int forks_;
};

}  // namespace mx
