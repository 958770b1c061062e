#pragma once

// The one door through which tensors are computed.

#include <span>

#include "ir/primitive.hpp"
#include "tensor/data.hpp"

namespace ferry {

/// Runs the primitive now, unless the thread is tracing, and records it on the thread's tapes. The
/// inputs' shapes and dtypes must be valid for it.
Tensor apply(const core::Primitive& primitive, std::span<const Tensor> inputs);

inline Tensor apply(const core::Primitive& primitive, const Tensor& input) {
  return ferry::apply(primitive, std::span(&input, 1));
}

inline Tensor apply(const core::Primitive& primitive, std::initializer_list<Tensor> inputs) {
  return ferry::apply(primitive, std::span(inputs.begin(), inputs.size()));
}

/// A Map of the expression whose result is `result`.
Tensor apply_map(core::Term result, std::span<const Tensor> inputs,
                 const std::optional<core::AxisList>& order = {});

/// Runs a primitive, whatever the thread is doing, and records nothing. No input is traced or
/// empty.
Tensor run_now(core::Backend& device, const core::Primitive& primitive,
               std::span<const Tensor> inputs, const core::Operand& result);

/// One number, broadcast.
Tensor constant(core::Backend& device, const Shape& shape, double value, DType dtype);

/// An i64 tensor without memory, whose elements are their own positions in the layout.
Tensor iota(core::Backend& device, const core::Layout& layout);

/// A copy in new memory, dense in the given order.
Tensor copy_in_order(const Tensor& x, const core::AxisList& order);
/// `x` if it is dense in this order, else a copy that is.
Tensor in_order(const Tensor& x, const core::AxisList& order);
/// `x` if it is dense, else a copy that is, with the axes in the same order.
Tensor densely(const Tensor& x);

}  // namespace ferry
