#pragma once

#include <memory>
#include <mutex>

#include "compile/passes/group.hpp"
#include "compile/passes/simplifying.hpp"
#include "device/backend.hpp"

namespace ferry::core {

/// A graph, fused once for all the sizes that keep to what the passes assumed.
class Structure {
 public:
  struct Source {
    int buffer;
    SourceKind kind;
    bool is_overwritten = false;
  };

  enum class Sizes : uint8_t { any, traced };

  /// `target` is null for the CPU. For the traced sizes alone, layouts are chosen anew, and on a
  /// GPU products are split and joined.
  Structure(const Graph& traced, Lifted lifted, const GpuTarget* target, int64_t memory_bytes,
            Sizes sizes);

  /// The kernels, in order and with the loop-invariant ones first. A group's `node` is a traced
  /// one.
  const std::vector<Group>& groups() const { return groups_; }
  /// Those of a structure for any sizes, for a trace of it whose constants, unless they are lifted,
  /// are the same. Null if an assumption fails. The structure must outlive them.
  std::shared_ptr<const std::vector<Group>> groups_for(const Graph& traced) const;

  const Lifted& lifted() const { return lifted_; }
  /// The traced ones, and then the lifted numbers.
  const std::vector<Source>& sources() const { return sources_; }
  /// The buffers of the outputs that overwrite nothing.
  const std::vector<int>& results() const { return results_; }

 private:
  /// A copy of the groups, for other sizes to be written into.
  struct Resized {
    std::vector<Group> groups;
    Recipes::Replay layouts;
  };

  Lifted lifted_;
  std::unique_ptr<Recipes> recipes_;
  std::vector<std::pair<int, int>> twins_;
  std::vector<Group> groups_;
  std::vector<Source> sources_;
  std::vector<int> results_;
  /// Making one takes longer than all else in `groups_for`, so the last is kept for the next call.
  mutable std::unique_ptr<Resized> spare_;
  mutable std::mutex mutex_;
};

}  // namespace ferry::core
