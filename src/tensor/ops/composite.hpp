#pragma once

// The one way to say that an operation may run whole. A device claims a composite by having a
// candidate for it; on any other it is its decomposition, which is also its reference.

#include <functional>
#include <vector>

#include "ir/primitive.hpp"
#include "tensor/data.hpp"

namespace ferry {

struct CompositeCall {
  core::Composite op;
  /// One that holds nothing, as an absent bias does, is left out of the kernel's inputs.
  std::vector<Tensor> inputs;
  /// The same in other operations. It may be called again for a gradient, so it captures by value.
  std::function<Tensor(const std::vector<Tensor>&)> decomposition;
};

/// With the gradient of its decomposition.
Tensor apply_composite(const CompositeCall& call);

/// For one that has a better gradient, and so applies the primitive itself.
bool is_claimed(const core::Composite& op, const std::vector<Tensor>& inputs);

/// A result with the shape of `x`, and its axes in the same order in memory.
core::Operand result_like(const Tensor& x, DType dtype);

}  // namespace ferry
