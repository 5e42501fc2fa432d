#pragma once

#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "base/pinned.h"

namespace mx {

// The KV pages of recent sequences, as a tree for each tenant with one page in each node. Tokens
// are compared, not hashed. A page that is here is never written to. Safe to use from any thread.
class PrefixCache : Pinned {
 public:
  struct Match {
    // The last may hold other tokens past `length`.
    std::vector<KvPage> pages;
    int64_t length = 0;
  };

  explicit PrefixCache(int64_t max_pages) : max_pages_(max_pages) {}

  bool enabled() const { return max_pages_ > 0; }
  int64_t size() const;
  // Those that no sequence holds.
  int64_t IdlePages() const;

  // The longest start of `tokens` that is here.
  Match Find(const std::string& tenant, std::span<const int32_t> tokens);
  // Keeps as many of the pages of `tokens` as it can. Where it has a full one already, the caller's
  // is exchanged for that.
  void Add(const std::string& tenant, std::span<const int32_t> tokens, std::span<KvPage> pages);

  // Goes one page toward freeing memory. Returns false if sequences hold all that is here.
  bool Shrink();
  // These drop a page and those that follow it, or all of a tenant's.
  void Forget(const KvPage& page);
  void Forget(const std::string& tenant);

 private:
  struct Key {
    int64_t parent = 0;  // a node's number; zero at the start of a sequence
    std::string tenant;
    std::vector<int32_t> tokens;

    auto operator<=>(const Key&) const = default;
  };
  struct Node {
    KvPage page;
    int64_t number = 0;
    std::list<const Key*>::iterator age;
  };
  using Nodes = std::map<Key, Node>;
  using Place = Nodes::iterator;

  struct Closest {
    Place place;
    int64_t common = 0;
  };

  Closest FindClosest(const Key& key);
  Place Insert(const Key& key, const KvPage& page, std::span<const Place> path);
  void Refresh(std::span<const Place> path);
  Place LeafUnder(Place place);
  void Erase(Place place);

  int64_t max_pages_;
  mutable std::mutex mutex_;
  Nodes nodes_;
  // A node comes after all that descend from it, so the first is a leaf.
  std::list<const Key*> oldest_first_;
  int64_t last_number_ = 0;
};

}  // namespace mx
