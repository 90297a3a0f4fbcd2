#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace cntk {

/// A small bounded cache that forgets what was used longest ago. A hit allocates nothing. Not thread-safe.
template <class Key, class Item>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  /// The reference is good until the next call.
  template <class Make>
  Item& get(const Key& key, const Make& make) {
    const auto found =
        std::find_if(entries_.rbegin(), entries_.rend(), [&](const auto& entry) { return entry.first == key; });
    if (found != entries_.rend()) {
      std::rotate(found.base() - 1, found.base(), entries_.end());
    } else {
      Item item = make();
      if (entries_.size() == capacity_) entries_.erase(entries_.begin());
      entries_.emplace_back(key, std::move(item));
    }
    return entries_.back().second;
  }

  void for_each(const auto& visit) {
    for (auto& entry : entries_) visit(entry.second);
  }

 private:
  size_t capacity_;
  std::vector<std::pair<Key, Item>> entries_;  // oldest first
};

}  // namespace cntk
