#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "device/backend.hpp"
#include "device/demands.hpp"
#include "ir/problem.hpp"

namespace ferry::core {

/// A problem made ready to run on one device.
class Runnable {
 public:
  virtual ~Runnable() = default;

  /// Queues the work on the problem's buffers. It takes nothing from the pool and never waits for
  /// a GPU, so it can be captured. Several threads may run it at once, each with its own workspace.
  virtual void run(std::span<const Buffer> buffers, Buffer workspace) const = 0;
  virtual int64_t workspace_bytes() const { return 0; }

  /// Memory for what it prepacks from its loop-invariant stages, such as weights in
  /// another order. If there is any, it is one more buffer after the problem's.
  virtual int64_t prepacked_bytes() const { return 0; }
  /// Runnables with one key make the same bytes of the same loop-invariant stages, and can share.
  virtual std::string prepacked_key() const { return {}; }
  /// Fills that memory. It must be called before the first run, and when those stages' inputs
  /// change.
  virtual void refresh(std::span<const Buffer> /*buffers*/, Buffer /*workspace*/) const {}

  /// The name of the candidate that it came from.
  virtual std::string name() const { return {}; }
};

using RunnablePtr = std::shared_ptr<const Runnable>;

inline void append(Key& key, const Demands& demands) {
  key.add(demands.recurs, demands.allow_tf32, demands.deterministic, demands.workspace_limit,
          demands.sizes_vary);
}

struct Refusal {
  std::string reason;
};

using Prepared = std::variant<RunnablePtr, Refusal>;

/// One way to solve some problems on one device.
struct Candidate {
  /// "ferry:reduce", "onednn-2.6.3:convolution". Empty for one that only picks among others.
  std::string name;
  /// May be called from several threads at once. Throwing an Error counts as a refusal.
  std::function<Prepared(const Problem&, const Demands&)> prepare;
  /// If not, it is given only bare problems, and ferry's kernels do the prologues and the epilogue.
  bool fuses = false;
  /// If not, a side reduction is left to a pass of its own.
  bool gathers_side = false;
  /// If not zero, it is worth a trial only if the best of the others takes longer than this.
  double least_seconds = 0;
};

}  // namespace ferry::core
