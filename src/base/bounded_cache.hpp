#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "platform/forks.hpp"

namespace ferry::core {

/// A thread-safe map that keeps at least the `capacity` entries used last, and at most twice that.
template <class Value>
class BoundedCache {
 public:
  explicit BoundedCache(size_t capacity) : capacity_(capacity) {}

  /// The key's value, or a default-constructed one if there is none.
  Value find(const std::string& key) {
    const Lock lock(mutex_);
    if (const auto found = recent_.find(key); found != recent_.end()) return found->second;
    auto entry = older_.extract(key);
    if (entry.empty()) return {};
    remember(key, entry.mapped());
    return entry.mapped();
  }

  void insert(const std::string& key, const Value& value) {
    const Lock lock(mutex_);
    older_.erase(key);
    remember(key, value);
  }

  void clear() {
    const Lock lock(mutex_);
    recent_.clear();
    older_.clear();
  }

 private:
  void remember(const std::string& key, const Value& value) {
    if (recent_.size() >= capacity_) {
      older_ = std::move(recent_);
      recent_.clear();
    }
    recent_.insert_or_assign(key, value);
  }

  size_t capacity_;
  std::mutex mutex_;
  std::unordered_map<std::string, Value> recent_, older_;
};

}  // namespace ferry::core
