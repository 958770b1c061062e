#pragma once

#include <span>

#include "ferry/elementwise.hpp"
#include "tensor/interning.hpp"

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
  /// Of one that is an integer.
  static int64_t integer_in(const TensorOrNumber& value) { return value.integer_; }
  /// Null for a number.
  static const Tensor* tensor_in(const TensorOrNumber& value);

  /// What an expression of it depends on: a tensor's dtype, or a number.
  static void describe(const TensorOrNumber& value, MemoKey& key);

  /// Applies the term that `build` makes of an Arguments, to which it adds the values in order.
  /// That may depend only on them, on `key` and on the type of `build`.
  template <class Build>
  static Tensor apply(std::span<const TensorOrNumber* const> values, MemoKey key,
                      const Build& build) {
    for (const TensorOrNumber* value : values) describe(*value, key);
    const auto build_with = [&](core::ExprBuilder& builder) {
      Arguments arguments{builder};
      return build(arguments);
    };
    return apply(interned_map(build_with, key), values);
  }
  static Tensor apply(const core::Primitive& map, std::span<const TensorOrNumber* const> values);

  /// The value, converted to `dtype`.
  core::Term add(const TensorOrNumber& value, DType dtype);

  core::ExprBuilder& expr;
  int tensors = 0;
};

}  // namespace ferry
