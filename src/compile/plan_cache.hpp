#pragma once

// The plans of one function, at three levels. A structure is fused once. New sizes cost only their
// layouts and launch geometry, on kernels that take sizes as arguments. Hot sizes are fused for
// themselves, with constant sizes and tuned kernels.

#include <memory>
#include <mutex>
#include <vector>

#include "compile/plan.hpp"

namespace ferry::core {

/// The expression that a Map has in one call, where its constants are not those of the graph.
struct Replacement {
  int node;
  std::shared_ptr<const Expr> expr;
};

/// Any thread may use it, and none waits for another's plan unless it needs the very same.
class PlanCache {
 public:
  struct Family;
  struct Progress;

  /// A traced graph at one set of sizes, whatever its constants.
  struct Variant {
    Backend& device;
    const Demands demands;
    const Graph graph;
    const uint64_t hash;
    const std::shared_ptr<Progress> progress;
  };

  /// One call of a variant.
  struct Call {
    std::shared_ptr<const Variant> variant;
    std::vector<Replacement> replacements;  ///< By ascending node.
  };

  Call call_of(Backend& device, const Demands& demands, Graph graph);

  /// The plan to run, which is made if none serves. `sources` are the traced ones, of which only
  /// the captured tensors need be filled in yet. The numbers that the plan takes are added to them.
  std::shared_ptr<Plan> plan_for(const Call& call, std::vector<SourceValue>& sources);

 private:
  struct Ready;

  std::shared_ptr<Ready> ready_for(const Call& call, std::span<const SourceValue> sources);
  std::shared_ptr<Ready> new_plan(const Variant& variant, const Lifted& changed, const Ready* old,
                                  bool is_hot);
  static std::shared_ptr<Ready> plan_for_any_size(Family& family, const Variant& variant,
                                                  Lifted changed, bool& was_fused);
  bool has_grown_hot(const Variant& variant) const;
  /// What is dropped is for the caller to destroy, once it has let go of the mutex.
  void evict(const Variant& kept, std::vector<std::shared_ptr<const void>>& dropped);

  std::mutex mutex_;
  std::vector<std::shared_ptr<const Variant>> variants_;
  std::vector<std::shared_ptr<Family>> families_;
  uint64_t calls_ = 0;
  const Variant* last_called_ = nullptr;
  int calls_in_a_row_ = 0, hot_starts_ = 0;
};

}  // namespace ferry::core
