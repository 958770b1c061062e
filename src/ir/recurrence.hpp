#pragma once

// A Scan whose step is elementwise work on matrices of [batch, gates * units], between products
// with weights that all steps share, as in RNNs, GRUs and LSTMs and their gradients. It is restated
// here for one unit of one sample, whose gates are so many scalars.

#include "ir/problem.hpp"

namespace ferry::core {

struct Recurrence {
  /// Nothing if the step does anything else.
  static std::optional<Recurrence> of(const Problem& problem);

  /// A matrix in one of the problem's buffers: [batch, units] unless it is weights.
  struct Matrix {
    int buffer;
    Operand operand;
    int64_t step_stride = 0;  ///< From one step's matrix to the next.
    bool operator==(const Matrix&) const = default;
  };

  struct Product {
    /// The left factor, with a result for each of its gates.
    Expr factor;
    /// The right one, [the factor's gates * units, `gates` * units], from these inputs.
    Expr weight;
    std::vector<Matrix> weight_inputs;
    int gates;
  };

  int64_t steps, batch, units;
  bool reverse;
  std::vector<Matrix> inputs;  ///< The input leaves of `step` and of the factors.
  std::vector<Matrix> first_states, last_states, outputs;
  std::vector<Product> products;
  /// Gives the next states, and then the outputs. Its root leaves, and the factors', are the states
  /// and then the gates of each product.
  Expr step;
};

}  // namespace ferry::core
