#pragma once

#include <vector>

#include "ferry/elementwise.hpp"
#include "ir/expr.hpp"

namespace ferry {

using detail::Arguments;

/// The dtype that holds values of both.
DType promoted(DType a, DType b);
/// The dtype itself if it is floating, else f32.
inline DType as_floating(DType dtype) { return is_floating(dtype) ? dtype : DType::f32; }

/// The dtype in which two factors are multiplied, which an Autocast may narrow.
DType product_dtype(DType a, DType b);

/// Collects the tensors and numbers of one elementwise operation into an expression.
struct detail::Arguments {
  /// The dtype in which these values meet. Tensors decide it; a number can only raise its kind.
  static DType common_dtype(std::initializer_list<const TensorOrNumber*> values);
  /// Is it an integer outside the range of that integer dtype?
  static bool overflows(const TensorOrNumber& value, DType dtype);
  /// Null for a number.
  static const Tensor* tensor_in(const TensorOrNumber& value);

  Arguments() = default;
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  /// The value, converted to `dtype`.
  core::Term add(const TensorOrNumber& value, DType dtype);
  Tensor apply(core::Term result) const;

  core::ExprBuilder expr;
  std::vector<Tensor> tensors;
};

}  // namespace ferry
