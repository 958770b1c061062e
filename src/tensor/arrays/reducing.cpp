#include <cmath>

#include "ferry/arrays.hpp"
#include "ferry/gradient.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/arrays/elementary.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using In = const Tensor&;

DType dtype_of_products(In x) { return is_floating(x.dtype()) ? x.dtype() : DType::i64; }
Tensor as_factors(In x) { return x.to(core::compute_type(dtype_of_products(x))); }

/// `kept` is a reduction of `x` that still has the reduced axes.
Tensor shaped(In kept, In x, const ReduceOptions& options) {
  if (options.keep_axes) return kept;
  const Shape axes = options.axis.of(x.shape());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!core::contains(axes, axis)) shape.push_back(x.size(axis));
  }
  return reshape(kept, shape);
}

Tensor norm_of_magnitudes(In sizes, double p, const ReduceOptions& options) {
  if (p == 0) return sum((sizes != 0).to(sizes.dtype()), options);
  if (sizes.elements() == 0) return sum(sizes, options) + (p > 0 ? 0 : INFINITY);
  if (p == 1) return sum(sizes, options);
  if (std::isinf(p)) return p > 0 ? max(sizes, options) : min(sizes, options);
  // Relative to the element that counts most, no power is above 1.
  static const Pointwise usable([](In top) { return where((top > 0) & isfinite(top), top, 1); });
  const ReduceOptions kept = {options.axis, true};
  const Tensor fixed = stop_gradient(sizes);
  const Tensor scale = usable(p > 0 ? max(fixed, kept) : min(fixed, kept));
  const Tensor ratios = sizes / scale;
  const Tensor sums = sum(p == 2 ? square(ratios) : pow(ratios, p), kept);
  const Tensor root = p > 0 ? root_of_powers(sums, p) : pow(sums, 1 / p);
  return shaped(scale * root, sizes, options);
}

}  // namespace

Tensor prod(In x) { return prod(x, {}); }
Tensor any_of(In x) { return any_of(x, {}); }
Tensor all_of(In x) { return all_of(x, {}); }
Tensor vector_norm(In x) { return vector_norm(x, 2, {}); }
Tensor vector_norm(In x, const ReduceOptions& options) { return vector_norm(x, 2, options); }

// No primitive multiplies along an axis, so its two halves are multiplied until one is left. The
// gradient then needs no division, and is right where a factor is 0.
Tensor prod(In x, const ReduceOptions& options) {
  if (x.elements() == 0) return ones_like(sum(x, options));
  Tensor y = as_factors(x);
  for (const int axis : options.axis.of(x.shape())) {
    while (y.size(axis) > 1) {
      const int64_t half = y.size(axis) / 2;
      const std::vector<Tensor> parts = split(y, {half, half, y.size(axis) % 2}, axis);
      y = concatenate({parts[0] * parts[1], parts[2]}, axis);
    }
  }
  return shaped(y, x, options).to(dtype_of_products(x));
}

// Hillis and Steele's scan: each step doubles the stretch of which a position holds the product.
Tensor cumprod(In x, int axis) {
  Tensor y = as_factors(x);
  for (int64_t reach = 1; reach < x.size(axis); reach *= 2) {
    const Tensor longer = slice(y, axis, {.start = reach}) * slice(y, axis, {.stop = -reach});
    y = concatenate({slice(y, axis, {.stop = reach}), longer}, axis);
  }
  return y.to(dtype_of_products(x));
}

Tensor any_of(In x, const ReduceOptions& options) {
  const Tensor flags = x.to(DType::boolean);
  return x.elements() == 0 ? sum(flags, options) != 0 : max(flags, options);
}

Tensor all_of(In x, const ReduceOptions& options) { return !any_of(!x, options); }

Tensor vector_norm(In x, double p, const ReduceOptions& options) {
  if (std::isnan(p)) throw Error("vector_norm: expected a number as p, found NaN.");
  const DType dtype = as_floating(x.dtype());
  return norm_of_magnitudes(abs(x.to(core::compute_type(dtype))), p, options).to(dtype);
}

}  // namespace ferry
