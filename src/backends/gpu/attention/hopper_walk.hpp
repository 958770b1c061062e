#pragma once

// The attention kernels for Hopper. A block stays on its multiprocessor. One thread takes item
// after item from a queue and has TMA bring in the tiles, and warpgroups multiply from those.

#include "backends/gpu/attention/softmax.hpp"
#include "backends/gpu/language/hopper.hpp"

namespace ferry::core::gpu {

/// Shared memory holds rows in panels of this many features.
constexpr int panel_features = 64;
constexpr int line_bytes = 2 * panel_features;
constexpr int warps_in_group = warpgroup_threads / warp_threads;

int panels_of(int64_t features);

/// A ring of tiles of one head's rows, which TMA fills. Past the ends they are zeros.
class TmaTiles {
 public:
  static bool can_read(const AttentionProblem& problem, Attention::Input input);
  static int bytes(int64_t features, int rows) { return panels_of(features) * rows * line_bytes; }

  TmaTiles(const AttentionProblem& problem, Attention::Input input, int rows, int slots);

  int bytes() const { return bytes(features_, rows_); }
  void copy(const Values& batch, Value first_row, Value slot, const Place& signal) const;

  /// As a factor whose depth is the features.
  SharedMatrix along_features(Value slot, int feature, Value first_row = 0) const;
  /// As a factor whose depth is the rows.
  SharedMatrix along_rows(Value slot, Value row, Value panel = 0) const;

  /// Starts to multiply 64 of its rows by each row of another's tile.
  Variables start_products(Value slot, Value first_row, const TmaTiles& other,
                           Value other_slot) const;
  /// Starts to add the rows to the sums, in the proportions of the packed weights.
  void start_weighted_sums(const Variables& sums, const Values& weights, Value slot) const;

 private:
  int64_t features_;
  int rows_;
  DType dtype_;
  Region memory_;
  int map_;
  /// For each of the map's batch axes, how far each of the problem's moves it.
  std::vector<Values> steps_;
};

/// The signals of a ring. `step` counts all that have passed through it.
class Ring {
 public:
  Ring(int slots, int warps)
      : slots_(slots), filled_(slots, 1), emptied_(slots, warps * warp_threads) {}

  Value slot(Value step) const { return step % slots_; }
  void wait_until_free(Value step) const { emptied_.wait(slot(step), step / slots_ - 1); }
  /// Gives the signal for the copies that bring those bytes.
  Place expect(Value step, int bytes) const;
  /// In place of `expect`, where nothing is copied.
  void mark_filled(Value step) const { filled_.arrive(slot(step)); }
  void wait_until_filled(Value step) const { filled_.wait(slot(step), step / slots_); }
  /// For every thread of the warps that read it.
  void release(Value step) const { emptied_.arrive(slot(step)); }

 private:
  int slots_;
  Signals filled_, emptied_;
};

/// Hands out the tiles of own rows, to whichever block is free.
class WorkQueue {
 public:
  struct Shape {
    int rows, step;  ///< Of the own tile, and of each other one.
    int slots;       ///< For the own tiles.
    int groups;      ///< The warpgroups that multiply.
    /// What an item reads of its head and shares with the head's other items.
    int64_t shared_bytes;
  };
  struct Item {
    Value head;
    Values batch;
    Value first_own;
    Span span;  ///< Its first and end count steps, of which there is at least one.
    Value slot, ordinal;
    Value steps_before;  ///< Those of the block's earlier items.
  };
  using Work = std::function<void(const Item&)>;

  static int64_t blocks(const GpuTarget& target, const HeadRange& heads, int64_t length, int rows);

  WorkQueue(const AttentionProblem& problem, const HeadRange& heads, const ScoreCode& scores,
            const Shape& shape);

  /// Prints the two roles. `load` fills the item's own slot, by way of `expect`, and then its
  /// steps. `multiply` calls `release` when it has done with that slot.
  void print(const Work& load, const Work& multiply, const std::function<void()>& after = {}) const;
  Place expect(const Item& item, int bytes) const { return ring_.expect(item.ordinal, bytes); }
  void release(const Item& item) const { ring_.release(item.ordinal); }

  /// Among the warps that multiply.
  const Value& warp() const { return warp_; }

 private:
  void produce(const Work& load) const;
  Item item_at(Value number) const;
  Place letter(Value slot, int half) const { return {mailbox_, slot * 2 + half, 16}; }

  const AttentionProblem& problem_;
  HeadRange heads_;
  const ScoreCode& scores_;
  Shape shape_;
  int64_t tiles_;
  Region mailbox_;
  Ring ring_;
  Value warp_;
};

/// Short sequences leave most of a tile empty. But for any size, one kernel had better serve them
/// too, unless there are many.
bool fills_hopper_tiles(const Assembly& assembly, const AttentionProblem& problem);

bool suits_hopper_forward(const Assembly& assembly, const AttentionProblem& problem);
void add_hopper_forward(Assembly& assembly, const AttentionProblem& problem);

bool suits_hopper_backward(const Assembly& assembly, const AttentionProblem& problem);
/// Five products. The gradient of q is summed with atomics, so its last bits vary.
void add_hopper_backward(Assembly& assembly, const AttentionProblem& problem);

}  // namespace ferry::core::gpu
