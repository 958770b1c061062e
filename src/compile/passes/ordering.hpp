#pragma once

#include <cstddef>
#include <set>
#include <vector>

namespace ferry::core {

/// Which steps must run before which. It never holds a cycle, and steps can be joined into one.
class Ordering {
 public:
  /// Returns the new step's number.
  int add_step();
  /// `later` must not already precede `earlier`.
  void require(int earlier, int later);

  bool precedes(int earlier, int later) const;
  /// Might some other step have to run between the two? If finding out would take long, it says
  /// yes.
  bool are_separated(int a, int b) const;
  /// Makes `absorbed` part of `kept`. They must not be separated.
  void join(int kept, int absorbed);

  /// The steps that were not absorbed, as near to the order of their numbers as is allowed.
  std::vector<int> sequence() const;

 private:
  struct Step {
    std::set<int> before, after;
    /// Greater than that of every step before it, which bounds the searches.
    int depth = 0;
    bool absorbed = false;
  };

  /// True also once it has looked at `most_steps` steps.
  bool precedes_indirectly(int earlier, int later, std::size_t most_steps) const;

  std::vector<Step> steps_;
};

}  // namespace ferry::core
