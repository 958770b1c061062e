#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ferry::core {

/// Memory that a step reads or writes.
struct Touch {
  uintptr_t start, end;
  bool writes;
};

/// Follows steps in their order, and tells which of them may run beside those just before.
class Hazards {
 public:
  /// True if it has no hazard with any step since the last for which this was false, that one
  /// included. Such a step needs only what came before that one to have ended.
  bool admit(std::span<const Touch> step) {
    const bool is_free = !running_.empty() && running_.size() < most_touches && !conflicts(step);
    if (!is_free) running_.clear();
    running_.insert(running_.end(), step.begin(), step.end());
    return is_free;
  }

 private:
  /// It keeps the search short.
  static constexpr size_t most_touches = 256;

  bool conflicts(std::span<const Touch> step) const {
    for (const Touch& a : step) {
      for (const Touch& b : running_) {
        if ((a.writes || b.writes) && a.start < b.end && b.start < a.end) return true;
      }
    }
    return false;
  }

  std::vector<Touch> running_;
};

}  // namespace ferry::core
