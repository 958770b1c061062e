#pragma once

// Reductions, over all axes unless told otherwise. Floats accumulate in f32 or wider.

#include <optional>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
/// A bool that no number converts to, so that `sum(x, {0, 1})` does not compile as axis 0, kept.
class Flag {
 public:
  Flag(bool value) : value_(value) {}
  template <class T>
  Flag(T) = delete;
  operator bool() const { return value_; }

 private:
  bool value_;
};
}  // namespace detail

/// One axis, a list of them, or by default all.
class Axes {
 public:
  Axes() = default;
  template <detail::Integer T>
  Axes(T axis) : list_(Shape{axis}) {}
  Axes(std::initializer_list<detail::AnyInteger> axes) : list_(Shape(axes)) {}
  Axes(const std::vector<int64_t>& axes) : list_(Shape(axes)) {}

  /// The axes of a tensor of this shape, ascending and not negative.
  Shape of(const Shape& shape) const;

 private:
  std::optional<Shape> list_;
};

struct ReduceOptions {
  Axes axis = {};
  /// Keeps the reduced axes, with size one, so that the result broadcasts against the input.
  detail::Flag keep_axes = false;
};

/// Integers and booleans sum to i64.
Tensor sum(const Tensor& x);
Tensor sum(const Tensor& x, const ReduceOptions& options);
/// The mean of nothing is 0. Integers and booleans give f32.
Tensor mean(const Tensor& x);
Tensor mean(const Tensor& x, const ReduceOptions& options);
/// The mean squared distance from the mean: it divides by n, as NumPy's does.
Tensor var(const Tensor& x);
Tensor var(const Tensor& x, const ReduceOptions& options);

/// NaN if there is one. Of equals, the first gets the gradient.
Tensor max(const Tensor& x);
Tensor max(const Tensor& x, const ReduceOptions& options);
Tensor min(const Tensor& x);
Tensor min(const Tensor& x, const ReduceOptions& options);
/// The position of that first one, as i64, counted in row-major order over the reduced axes.
Tensor argmax(const Tensor& x);
Tensor argmax(const Tensor& x, const ReduceOptions& options);
Tensor argmin(const Tensor& x);
Tensor argmin(const Tensor& x, const ReduceOptions& options);

/// As NumPy's: [..., m, k] times [..., k, n], with the leading axes broadcast. A vector counts as
/// one row on the left and one column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace ferry
FERRY_EXPORT_END
