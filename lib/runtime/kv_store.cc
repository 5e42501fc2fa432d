#include "runtime/kv_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/system.h"

namespace mx {
namespace {

int64_t PrefixCacheBytes(const Blueprint& blueprint) {
  constexpr int64_t kUsualBytes = int64_t{2} << 30;
  // In these, keys and values depend on more than the tokens before them.
  if (blueprint.spec.has_encoder() || blueprint.spec.capacity.limited()) return 0;
  const int64_t chosen = blueprint.options.prefix_cache_bytes;
  return chosen != 0 ? std::max<int64_t>(chosen, 0) : std::min(kUsualBytes, TotalMemory() / 8);
}

bool IsShared(const KvPage& page) {
  // Unlike reading the count, dropping a copy orders us after the holders that have let go.
  return KvPage(page).use_count() > 2;
}

}  // namespace

KvStore::KvStore(const Blueprint& blueprint, Backend& backend, MemoryBudget& budget)
    : shape_(blueprint.spec.attention),
      layout_(shape_, blueprint.options.kv),
      backend_(backend),
      budget_(budget),
      prefixes_(PrefixCacheBytes(blueprint) / layout_.page_bytes) {
  if (!backend.on_host()) return;
  budget.SetLesserCache({[this] { return prefixes_.Shrink(); },
                         [this] { return prefixes_.IdlePages() * layout_.page_bytes; }});
}

KvStore::~KvStore() { budget_.SetLesserCache({}); }

KvPage KvStore::NewPage() {
  while (true) {
    try {
      const KvPage page = backend_.AllocateKvPage(shape_);
      ++pages_;
      return {page.get(), [this, page](std::byte*) { --pages_; }};
    } catch (const Error& error) {
      // A GPU's memory is outside the budget, which would have asked already.
      if (error.code() != Code::kOutOfMemory || !prefixes_.Shrink()) throw;
    }
  }
}

void KvStore::CheckRoomFor(int64_t pages) const {
  if (backend_.on_host()) budget_.Check(pages * layout_.page_bytes, "the input's KV cache");
}

void KvStore::MakeWritable(KvPage& page) {
  if (!IsShared(page)) return;
  KvPage copy;
  try {
    copy = NewPage();
  } catch (const Error&) {
    prefixes_.Forget(page);
    if (IsShared(page)) throw;
    return;
  }
  const size_t size = layout_.page_bytes;
  if (backend_.on_host()) {
    Read(page, {copy.get(), size});
  } else {
    const Buffer staging(layout_.page_bytes);
    Read(page, {staging.data(), size});
    backend_.WriteKvPage({staging.data(), size}, copy);
  }
  page = std::move(copy);
}

KvPage KvStore::PageFrom(std::span<const std::byte> bytes) {
  KvPage page = NewPage();
  backend_.WriteKvPage(bytes, page);
  return page;
}

}  // namespace mx
