#pragma once

// Array functions that are made of other operations, with NumPy's or PyTorch's meaning. Dtypes and
// broadcasting are as in elementwise.hpp.

#include <optional>

#include "ferry/elementwise.hpp"
#include "ferry/export.hpp"
#include "ferry/reductions.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// To the nearest whole number, and from halfway to the even one, unlike std::round.
Tensor round(const Tensor& x);
/// 1 / sqrt(x).
Tensor rsqrt(const Tensor& x);
Tensor isinf(const Tensor& x);
/// The angle of the point (x, y), from -pi to pi, with std::atan2's special cases. The slope is 0
/// at the origin and at infinity.
Tensor atan2(const TensorOrNumber& y, const TensorOrNumber& x);
/// Python's `a % b`, which has the sign of `b`, unlike std::remainder. Where `b` is 0 it is NaN, or
/// for integers 0.
Tensor remainder(const TensorOrNumber& a, const TensorOrNumber& b);
/// The same with the sign of `a`, as std::fmod's and C++'s `%` have. It is exact.
Tensor fmod(const TensorOrNumber& a, const TensorOrNumber& b);

/// The product of nothing is 1. Integers and booleans give i64. Factors are multiplied in pairs, so
/// some may overflow together though the whole would not.
Tensor prod(const Tensor& x);
Tensor prod(const Tensor& x, const ReduceOptions& options);
/// Running products, likewise.
Tensor cumprod(const Tensor& x, int axis = -1);

/// NumPy's `any` and `all`: is any element not zero; is every one? NaN is not zero.
Tensor any_of(const Tensor& x);
Tensor any_of(const Tensor& x, const ReduceOptions& options);
Tensor all_of(const Tensor& x);
Tensor all_of(const Tensor& x, const ReduceOptions& options);

/// sum(abs(x)^p)^(1 / p), which overflows only if the result does; `p` is 2 unless it is given.
/// Infinity gives the largest magnitude, minus infinity the smallest, and 0 the number of elements
/// that are not zero. Integers give f32. The slope of a norm that is 0 is 0.
Tensor vector_norm(const Tensor& x);
Tensor vector_norm(const Tensor& x, const ReduceOptions& options);
Tensor vector_norm(const Tensor& x, double p, const ReduceOptions& options);
/// A template, so that `{1}` is still an axis, as it is for `sum`.
template <detail::Number T>
Tensor vector_norm(const Tensor& x, T p) {
  return vector_norm(x, static_cast<double>(p), {});
}

/// Each matrix of [..., rows, columns] with zeros above a diagonal, or below it. That is an integer
/// or a tensor of one: 0 is the main diagonal, and 1 the next above.
Tensor tril(const Tensor& x, const TensorOrNumber& diagonal = 0);
Tensor triu(const Tensor& x, const TensorOrNumber& diagonal = 0);

/// Moves elements on along an axis, and those that fall off its end to its start.
Tensor roll(const Tensor& x, int64_t shift, int axis);
/// PyTorch's `repeat` and NumPy's `tile`: [1, 2] twice is [1, 2, 1, 2]. The counts are for the last
/// axes, and any more of them add axes in front.
Tensor repeat(const Tensor& x, const Shape& counts);
/// NumPy's `repeat`: [1, 2] twice is [1, 1, 2, 2].
Tensor repeat_interleave(const Tensor& x, int64_t count, int axis);

struct EyeOptions {
  std::optional<int64_t> columns = {};  ///< As many as the rows.
  int64_t diagonal = 0;                 ///< As `triu`'s.
  DType dtype = DType::f32;
  Device device = {};
};

/// A matrix with ones on a diagonal, and zeros elsewhere.
Tensor eye(int64_t rows, const EyeOptions& options = {});

struct LinspaceOptions {
  /// Without it, `stop` is the number that would come after the last.
  detail::Flag endpoint = true;
  DType dtype = DType::f32;  ///< A floating one.
  Device device = {};
};

/// Evenly spaced numbers from `start` to `stop`, which are finite.
Tensor linspace(double start, double stop, int64_t count, const LinspaceOptions& options = {});

// These draw from the stream of their device, which `seed` restarts. Inside `compile` each call
// gives new numbers.

struct RandomIntegerOptions {
  DType dtype = DType::i64;  ///< An integer one that holds every possible result.
  Device device = {};
};

/// Uniform from `low` up to, but without, `high`.
Tensor randint(int64_t low, int64_t high, const Shape& shape,
               const RandomIntegerOptions& options = {});
/// 0, 1, ..., count - 1 in a random order.
Tensor randperm(int64_t count, const RandomIntegerOptions& options = {});

struct MultinomialOptions {
  detail::Flag replacement = false;  ///< May a class be drawn again?
};

/// Draws classes in proportion to their weights: [..., classes] gives i64 [..., samples]. The
/// weights need not sum to 1. It is an error, raised as that of a bad index is, if one is negative
/// or not finite, or if a row has too few above 0.
Tensor multinomial(const Tensor& weights, int64_t samples, const MultinomialOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
