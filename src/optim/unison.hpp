#pragma once

// The ranks of a job apply the same rule to the same gradients, but their results can still differ
// in the last bits, and such differences grow. Wherever they can, all take those of one rank.

#include <functional>
#include <vector>

#include "ferry/tensor.hpp"

namespace ferry {

/// The rank whose results count. All the ranks call its functions together.
class Leader {
 public:
  virtual ~Leader() = default;

  /// Do all the ranks have this model of device, and so the same elementwise arithmetic?
  virtual bool has_same_hardware(const Device& device) const = 0;
  /// Replaces the values with the leader's.
  virtual void broadcast(const std::vector<Tensor*>& values) const = 0;
};

/// Is made before a rule runs, and is given what that works out.
class Unison {
 public:
  using Use = std::function<void(const std::vector<Tensor>& results)>;

  /// A process that has no other ranks has no leader.
  Unison(const Leader* leader, const Device& device);

  /// Calls `use` at once if all the ranks are sure to have these results. Otherwise `finish` calls
  /// it, with the leader's. A result may hold nothing.
  void settle(std::vector<Tensor> results, Use use);
  void finish();

 private:
  struct Waiting {
    std::vector<Tensor> results;
    Use use;
  };

  const Leader* leader_;
  bool may_differ_;
  int64_t varying_before_;
  std::vector<Waiting> waiting_;
};

}  // namespace ferry
