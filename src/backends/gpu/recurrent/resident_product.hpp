#pragma once

// One of a recurrence's products, in a block that holds its share of the weights for all steps.
// The weights are the tensor cores' left factor, so that a block may have as few as 8 samples.

#include "backends/gpu/language/kernel.hpp"
#include "backends/gpu/recurrent/division.hpp"

namespace ferry::core::gpu {

class ResidentProduct {
 public:
  /// Loads the weights.
  ResidentProduct(const Recurrence& recurrence, const RecurrenceDivision& division, size_t number,
                  Value first_unit);

  /// The shared memory in which the block's rows of the left factor have to be.
  const Region& factor() const { return factor_; }
  /// Where one of its elements lies in that. `unit` is among all the blocks'.
  Value place_in_factor(Value row, int gate, Value unit) const;

  /// For all the block's threads, between two barriers.
  void multiply() const;
  /// After that. `unit` is among the block's.
  Value result(Value row, int gate, Value unit) const;

 private:
  /// This lane's words of one of the warp's fragments, from memory.
  Values fetch_weights(Value fragment, Value first_unit) const;
  Place place_of_weights(Value fragment, int half) const;
  Values weights(int fragment) const;
  Values factor_words(int chunk, Value row) const;
  void multiply_on_tensor_cores() const;
  void multiply_plainly() const;
  void leave_sum(Value split, Value row, int tile, int half, Value sum) const;

  const Recurrence& recurrence_;
  const Recurrence::Product& product_;
  const RecurrenceDivision& division_;
  const RecurrenceDivision::Product& shares_;
  Region weights_, factor_, sums_;
  Value group_, member_;  ///< The lane is one of four members of one of eight groups.
  Value k_warp_, first_tile_;
  std::vector<Variables> held_;
};

}  // namespace ferry::core::gpu
