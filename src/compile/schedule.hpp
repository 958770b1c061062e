#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "compile/structure.hpp"
#include "device/candidate.hpp"

namespace ferry::core {

/// A structure at certain sizes: its kernels, made ready, and where their buffers lie. It owns no
/// memory and never changes. Whoever runs it gives it the "bases": a buffer for each source, for
/// each result and for each loop-invariant product, and last the arena's pieces.
class Schedule {
 public:
  struct Place {
    int base;
    int64_t offset;
  };
  struct Step {
    std::shared_ptr<const std::vector<Problem>> problems;
    RunnablePtr runnable;
    std::vector<Place> places;
    int64_t workspace_offset = 0;
    int node = 0;  ///< The traced one that it is named for.
    /// Where it writes over values that it may read, and how many bytes.
    std::vector<std::pair<Place, int64_t>> overwritten = {};
    /// All the memory that it uses, and whether it writes there. Empty if that is not kept.
    std::vector<std::tuple<Place, int64_t, bool>> touched = {};

    bool is_collective() const {
      return std::holds_alternative<Collective>(problems->front().root);
    }
  };
  /// The place in the arena that stands for a base.
  struct Slot {
    int base;
    int64_t offset, bytes;
  };
  /// What outlasts a call: the results of a loop-invariant step, or a step's prepacked weights.
  struct Product {
    size_t step;
    int64_t bytes;
    int source;  ///< One that it is made from; -1 if there is none.
  };

  /// If it `has_slots`, arguments and results lie in the arena, and their bases are not used.
  Schedule(Backend& device, const Structure& structure, const std::vector<Group>& groups,
           const Demands& demands, bool has_slots = false);

  /// Those that every call runs.
  std::span<const Step> steps() const { return std::span(steps_).subspan(invariant_steps_); }
  const std::vector<Product>& products() const { return products_; }
  int64_t arena_bytes() const { return arena_bytes_; }
  const std::vector<Slot>& argument_slots() const { return arguments_; }
  const std::vector<Slot>& result_slots() const { return results_in_arena_; }
  int first_result() const { return sources_; }
  int first_product() const { return sources_ + results_; }
  int arena() const { return first_product() + static_cast<int>(products_.size()); }

  /// From a number for each source, one for each product, which differs if any that it is made from
  /// does, or the way in which it is made. That holds between schedules too.
  std::vector<uint64_t> digests(std::span<const uint64_t> of_sources) const;

  /// Queues the work that makes the stale products.
  void refresh(const std::vector<bool>& is_stale, std::span<const Buffer> bases) const;
  void run(std::span<const Step> steps, std::span<const Buffer> bases) const;
  /// The same within the device's `capture`, which it tells the steps that may overlap.
  void record(Backend& device, std::span<const Step> steps, std::span<const Buffer> bases) const;
  Buffer locate(const Place& place, std::span<const Buffer> bases) const;
  std::vector<Buffer> buffers_of(const Step& step, std::span<const Buffer> bases) const;

 private:
  /// How a loop-invariant step's results, or a step's prepacked weights, follow from the sources.
  struct Derivation {
    size_t step;
    uint64_t seed;
    std::vector<int> sources, earlier;  ///< The latter are derivations.
    int product = -1;
  };
  class Builder;

  int sources_, results_;
  int64_t piece_bytes_;
  std::vector<Step> steps_;
  size_t invariant_steps_ = 0;  ///< They come first, as do their derivations.
  std::vector<Derivation> derivations_;
  std::vector<Product> products_;
  std::vector<Slot> arguments_, results_in_arena_;
  int64_t arena_bytes_ = 0;
};

}  // namespace ferry::core
