#pragma once

#include <functional>
#include <list>
#include <vector>

#include "compile/arenas.hpp"
#include "compile/invariants.hpp"
#include "compile/schedule.hpp"

namespace ferry::core {

/// What a source is in one call.
struct SourceValue {
  Buffer buffer = {};
  /// Of a cell or a captured tensor: which it is, which value it has, and what it lasts as long as.
  uint64_t identity = 0, version = 0;
  std::weak_ptr<const void> owner = {};
  /// Of a number: its bytes, in the low ones.
  int64_t bits = 0;
};

/// A schedule, with all that running it takes. Several threads may run it at once.
class Plan {
 public:
  /// `groups` are the structure's. On a GPU, arguments and results are copied through slots in the
  /// arena, so that a captured graph finds them at the same addresses in each call.
  Plan(Backend& device, const Structure& structure, const std::vector<Group>& groups,
       const Demands& demands);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  /// Queues the work. `sources` are the structure's, and `results` has a buffer for each output
  /// that overwrites nothing. `layers` names each traced node for a profile, or is empty.
  void run(std::span<const SourceValue> sources, std::span<const Buffer> results,
           std::span<const std::string> layers);

  const Schedule& schedule() const { return schedule_; }
  /// The memory of the loop-invariant products that no other plan shares.
  int64_t unshared_bytes();

 private:
  using Invariants = std::vector<std::shared_ptr<Invariant>>;
  struct Binding {
    std::vector<uint64_t> identities;
    std::shared_ptr<const Invariants> invariants;
    /// For each product, the first that is the same invariant.
    std::shared_ptr<const std::vector<size_t>> firsts;
  };
  struct Capture {
    std::vector<Buffer> bases;
    std::vector<bool> is_stale;
    /// A graph for each run of kernels, and between them the collectives, which cannot be captured.
    /// None until these buffers come a second time.
    std::vector<std::function<void()>> parts = {};
  };

  Binding binding_for(std::span<const SourceValue> sources);
  void fill_slots(std::span<const SourceValue> sources, std::vector<Buffer>& bases) const;
  void expect_again(const std::vector<Buffer>& bases, const std::vector<bool>& is_stale);
  void launch(const std::vector<Buffer>& bases, const std::vector<bool>& is_stale);
  void capture(Capture& capture) const;

  Backend& device_;
  const Schedule schedule_;
  const std::vector<int> numbers_;  ///< Their bases. They lie after the schedule's arena.
  const ArenaClaim claim_;

  std::mutex mutex_;
  std::list<Binding> bindings_;  ///< The last used first, as are the captures.
  std::list<Capture> captures_;  ///< Only the holder of the GPU's arena uses them.
};

}  // namespace ferry::core
