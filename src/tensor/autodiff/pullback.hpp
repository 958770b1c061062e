#pragma once

#include "ir/primitive.hpp"
#include "tensor/autodiff/tape.hpp"

namespace ferry {

/// A primitive's gradient rule for one input. Rules are written with ordinary operations, so they
/// fuse and can be differentiated again. Each keeps only the tensors that it needs.
Pullback pullback_of(const core::Primitive& primitive, std::span<const Tensor> inputs,
                     size_t input);

/// Broadcasting's adjoint.
Tensor summed_to(const Tensor& gradient, const Shape& shape);

}  // namespace ferry
