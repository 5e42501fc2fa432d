#include "runtime/prefix_cache.h"

#include <algorithm>
#include <iterator>

namespace mx {
namespace {

std::span<const int32_t> TokensOfPage(std::span<const int32_t> tokens, int64_t page) {
  const int64_t first = page * kPagePositions;
  return tokens.subspan(first, std::min(kPagePositions, std::ssize(tokens) - first));
}

}  // namespace

int64_t PrefixCache::size() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(nodes_);
}

int64_t PrefixCache::IdlePages() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(nodes_,
                               [](const auto& node) { return node.second.page.use_count() == 1; });
}

// In sorted order, the sibling with the longest common start is a neighbour.
PrefixCache::Closest PrefixCache::FindClosest(const Key& key) {
  Closest closest = {nodes_.end()};
  const auto consider = [&](Place place) {
    const Key& other = place->first;
    if (other.parent != key.parent || other.tenant != key.tenant) return;
    const int64_t common = std::ranges::mismatch(key.tokens, other.tokens).in1 - key.tokens.begin();
    if (common > closest.common) closest = {place, common};
  };
  const auto after = nodes_.lower_bound(key);
  if (after != nodes_.end()) consider(after);
  if (after != nodes_.begin()) consider(std::prev(after));
  return closest;
}

PrefixCache::Match PrefixCache::Find(const std::string& tenant, std::span<const int32_t> tokens) {
  const std::lock_guard lock(mutex_);
  Match match;
  std::vector<Place> path;
  for (Key key = {0, tenant, {}}; match.length < std::ssize(tokens);) {
    const std::span<const int32_t> wanted = TokensOfPage(tokens, std::ssize(path));
    key.tokens.assign(wanted.begin(), wanted.end());
    const auto [place, common] = FindClosest(key);
    if (common == 0) break;
    path.push_back(place);
    match.pages.push_back(place->second.page);
    match.length += common;
    if (common < kPagePositions) break;
    key.parent = place->second.number;
  }
  Refresh(path);
  return match;
}

void PrefixCache::Add(const std::string& tenant, std::span<const int32_t> tokens,
                      std::span<KvPage> pages) {
  const std::lock_guard lock(mutex_);
  std::vector<Place> path;
  path.reserve(pages.size());
  Key key = {0, tenant, {}};
  key.tokens.reserve(kPagePositions);
  for (KvPage& page : pages) {
    const std::span<const int32_t> own = TokensOfPage(tokens, std::ssize(path));
    key.tokens.assign(own.begin(), own.end());
    auto [place, common] = FindClosest(key);
    if (common < std::ssize(own)) {
      if (!page) break;  // the window has left it behind
      if (common > 0 && common == std::ssize(place->first.tokens)) Erase(place);  // now outgrown
      place = Insert(key, page, path);
      if (place == nodes_.end()) break;
    } else if (page && common == kPagePositions) {
      page = place->second.page;
    }
    path.push_back(place);
    key.parent = place->second.number;
  }
  Refresh(path);
}

// Returns no place if only the node's own ancestors could make room for it.
PrefixCache::Place PrefixCache::Insert(const Key& key, const KvPage& page,
                                       std::span<const Place> path) {
  if (std::ssize(path) >= max_pages_) return nodes_.end();
  if (std::ssize(nodes_) >= max_pages_) {
    Refresh(path);
    Erase(nodes_.find(*oldest_first_.front()));
  }
  std::list<const Key*> age(1);
  const Place place = nodes_.emplace(key, Node{page, ++last_number_, age.begin()}).first;
  age.front() = &place->first;
  oldest_first_.splice(oldest_first_.begin(), age);
  return place;
}

void PrefixCache::Refresh(std::span<const Place> path) {
  for (size_t i = path.size(); i-- > 0;) {
    oldest_first_.splice(oldest_first_.end(), oldest_first_, path[i]->second.age);
  }
}

PrefixCache::Place PrefixCache::LeafUnder(Place place) {
  while (true) {
    const auto child = nodes_.lower_bound({place->second.number, {}, {}});
    if (child == nodes_.end() || child->first.parent != place->second.number) return place;
    place = child;
  }
}

void PrefixCache::Erase(Place place) {
  oldest_first_.erase(place->second.age);
  nodes_.erase(place);
}

bool PrefixCache::Shrink() {
  const std::lock_guard lock(mutex_);
  for (const Key* key : oldest_first_) {
    const auto place = nodes_.find(*key);
    if (place->second.page.use_count() > 1) continue;
    Erase(LeafUnder(place));
    return true;
  }
  return false;
}

void PrefixCache::Forget(const KvPage& page) {
  const std::lock_guard lock(mutex_);
  const auto place =
      std::ranges::find_if(nodes_, [&](const auto& node) { return node.second.page == page; });
  for (bool gone = place == nodes_.end(); !gone;) {
    const auto leaf = LeafUnder(place);
    gone = leaf == place;
    Erase(leaf);
  }
}

void PrefixCache::Forget(const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  for (auto place = nodes_.begin(); place != nodes_.end();) {
    const auto current = place++;
    if (current->first.tenant == tenant) Erase(current);
  }
}

}  // namespace mx
