#pragma once

// The attention kernels for any GPU. Each warp of a block owns 16 rows, and tiles of the other axis
// pass through shared memory.

#include "backends/gpu/attention/head_tile.hpp"
#include "backends/gpu/attention/softmax.hpp"
#include "backends/gpu/language/warp.hpp"

namespace ferry::core::gpu {

struct WalkShape {
  /// The largest that fits in shared memory. Nothing if none does.
  static std::optional<WalkShape> of(const GpuTarget& target, const AttentionProblem& problem,
                                     ScoreCode::Walk walk, bool specialises);

  bool has_tensor_cores;
  int warps, step, slots;

  int rows() const { return warps * slab; }
  int threads() const { return warps * warp_threads; }
};

/// One block's way through the other axis.
class WarpWalk {
 public:
  WarpWalk(const AttentionProblem& problem, const WalkShape& shape, ScoreCode::Walk walk);

  /// Starts to bring in the block's own rows.
  void start(const Values& batch, Value first_own);
  /// Calls `body` for the steps that count, or for one part of them in `parts`.
  void run(const std::function<void(const ScoreTile&, Value slot)>& body, Value part = 0,
           Value parts = 1);
  /// Brings in one step, and waits for it and for the own rows. It may be called again.
  ScoreTile take_step(Value first_other) const;

  /// The warp's first.
  const Value& first_own() const { return first_own_; }

  const ScoreCode scores;
  /// Of q or k, and in the backward pass of the result's gradient or v.
  std::vector<OwnRows> own;
  /// The two tensors of the other axis, in the same order.
  std::vector<HeadTile> streamed;

 private:
  /// Do a thread's pieces of one step's tiles take at most so many registers on their way?
  bool passes_through(int registers) const;
  std::vector<LaneValues> read(Value first_other) const;
  void stage(const std::vector<LaneValues>& tiles, Value slot) const;
  void fetch(Value first_other, Value slot) const;

  const WalkShape& shape_;
  bool holds_own_rows_;
  Value own_length_, first_own_;
  Values batch_;
  Span span_;
};

void add_warp_forward(Assembly& assembly, const AttentionProblem& problem);
/// Seven products, so that no sum needs atomics: one kernel owns queries, and another keys.
void add_warp_backward(Assembly& assembly, const AttentionProblem& problem);
void add_bias_gradient(Assembly& assembly, const AttentionProblem& problem);

}  // namespace ferry::core::gpu
