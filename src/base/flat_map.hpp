#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ferry::core {

/// From numbers other than 0 to positions, without an allocation for each entry.
class FlatMap {
 public:
  /// -1 if there is none.
  int find(uint64_t key) const {
    if (count_ == 0) return -1;
    const Entry& entry = entries_[place_of(key)];
    return entry.key == key ? entry.value : -1;
  }

  void assign(uint64_t key, int value) {
    if (2 * (count_ + 1) > entries_.size()) grow();
    Entry& entry = entries_[place_of(key)];
    count_ += entry.key == 0 ? 1 : 0;
    entry = {key, value};
  }

 private:
  struct Entry {
    uint64_t key = 0;
    int value = 0;
  };

  size_t place_of(uint64_t key) const {
    const size_t mask = entries_.size() - 1;
    size_t place = (key * 0x9e3779b97f4a7c15 >> 32) & mask;
    while (entries_[place].key != 0 && entries_[place].key != key) place = (place + 1) & mask;
    return place;
  }

  void grow() {
    std::vector<Entry> old(std::max<size_t>(4 * entries_.size(), 64));
    old.swap(entries_);
    for (const Entry& entry : old) {
      if (entry.key != 0) entries_[place_of(entry.key)] = entry;
    }
  }

  std::vector<Entry> entries_;
  size_t count_ = 0;
};

}  // namespace ferry::core
