#pragma once

#include "backends/gpu/codegen/stage_code.hpp"

namespace ferry::core::gpu {

/// Some rows of one head of a [batch, heads, length, features] stage, in shared memory, from where
/// tensor cores can take them either way round. Rows and features past the ends are zeros.
class HeadTile {
 public:
  /// Tensor cores take this many rows or features at a time.
  static constexpr int slab = 16;

  HeadTile(const Problem& problem, size_t stage, int rows, int slots);

  /// Starts to copy the rows from `first` on into a slot. `head` has the sample's and the head's
  /// index.
  void fetch(const Values& head, Value first, Value slot) const;

  // These give one slab's words, as `multiply_in_warp` takes them.

  /// 16 rows from `first` on as the left operand, whose K is the features.
  Values as_left(Value first, int feature_slab) const;
  /// All the rows as the right operand's columns, whose K is the features.
  Values as_columns(Value slot, int feature_slab) const;
  /// All the features as the right operand's columns, whose K is the rows.
  Values as_k(Value slot, int row_slab) const;

 private:
  int pitch() const;

  Mapping mapping_;
  Shape shape_;
  int rows_, features_;
  Region memory_;
};

}  // namespace ferry::core::gpu
