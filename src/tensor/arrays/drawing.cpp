// Random integers, orders and classes.

#include <bit>
#include <cmath>

#include "base/format.hpp"
#include "ferry/arrays.hpp"
#include "ferry/gradient.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/ops/promotion.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

using In = const Tensor&;

Tensor high_half(In x) {
  const auto build = [](core::ExprBuilder& b) {
    return b.apply(core::ScalarOp::shift_right, b.input(0, DType::i64), b.integer(32, DType::i64));
  };
  return ferry::apply(interned_map(build), x);
}

/// From 0 up to `span`, which is read as unsigned: the high half of its product with 64 random
/// bits. No result's probability is off by more than 2^-64.
Tensor uniform_below(const TensorOrNumber& span, const Device& device, const Shape& shape) {
  static const Pointwise high_product([](In a, In b) {
    constexpr int64_t low_bits = 0xffffffff;
    const Tensor a_low = a & low_bits, a_high = high_half(a);
    const Tensor b_low = b & low_bits, b_high = high_half(b);
    const Tensor middle = a_high * b_low + high_half(a_low * b_low);
    return a_high * b_high + high_half(middle) + high_half(a_low * b_high + (middle & low_bits));
  });
  return high_product(random_bits(Internals::backend(device), shape), span);
}

void require_integers(const char* function, DType dtype, int64_t lowest, int64_t highest) {
  if (!is_floating(dtype) && lowest >= core::range_of(dtype).lowest &&
      highest <= core::range_of(dtype).highest)
    return;
  throw ShapeError(fmt::format("{}: expected an integer dtype that holds {} to {}, found {}.",
                               function, lowest, highest, dtype));
}

/// Each class rings after an exponential time whose rate is its weight, and they are drawn in the
/// order in which they ring.
Tensor without_replacement(In weights, int64_t samples) {
  static const Pointwise earliness([](In weight, In bits) {
    // The shortest times decide, so they come from the small fractions, which floats keep finest.
    const Tensor fraction = ((bits & INT64_MAX).to(weight.dtype()) + 0.5) * 0x1p-63;
    return log(weight) - log(-log1p(-minimum(fraction, 1 - 0x1p-24)));
  });
  const Tensor keys =
      earliness(weights, random_bits(Internals::backend(weights.device()), weights.shape()));
  return samples == 1 ? argmax(keys, {-1, true}) : top_k(keys, samples).indices;
}

/// A binary search of running sums. They are of integers, since rounding in those of floats could
/// give a class of weight 0 a share.
Tensor with_replacement(In weights, const Shape& shape) {
  const int64_t classes = weights.size(-1);
  const int class_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(classes)));
  const Tensor shares = weights / max(weights, {-1, true}) * std::ldexp(1.0, 62 - class_bits);
  const Tensor ends = cumsum(shares.to(DType::i64));
  const Tensor drawn = uniform_below(slice(ends, -1, {.start = -1}), weights.device(), shape);
  Tensor passed = zeros_like(drawn);
  for (int64_t step = int64_t{1} << (class_bits - 1); step > 0; step /= 2) {
    const Tensor further = minimum(passed + step, classes);
    passed = where(take_along_axis(ends, further - 1, -1) <= drawn, further, passed);
  }
  // A bad row passes every class. On a GPU its error comes later.
  return minimum(passed, classes - 1);
}

void check_weights(In weights, int64_t needed) {
  const Tensor is_bad = any_of((weights < 0) | !isfinite(weights), {.axis = -1});
  const Tensor rows =
      iota(Internals::backend(weights.device()), core::row_major_layout(is_bad.shape()));
  complain_where(is_bad, rows,
                 {"multinomial", "{0}: row {1} has a weight that is negative, infinite or NaN."});
  complain_where(
      sum(weights > 0, {.axis = -1}) < needed, rows,
      {"multinomial", "{0}: row {1} needs at least {2} of its weights above 0.", needed});
}

}  // namespace

Tensor randint(int64_t low, int64_t high, const Shape& shape, const RandomIntegerOptions& options) {
  if (low >= high)
    throw Error(fmt::format("randint: expected low below high, found {} and {}.", low, high));
  require_integers("randint", options.dtype, low, high - 1);
  const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  return (uniform_below(span, options.device, shape) + low).to(options.dtype);
}

Tensor randperm(int64_t count, const RandomIntegerOptions& options) {
  if (count < 0)
    throw ShapeError(fmt::format("randperm: expected a count of 0 or more, found {}.", count));
  require_integers("randperm", options.dtype, 0, count - 1);
  return argsort(random_bits(Internals::backend(options.device), {count})).to(options.dtype);
}

Tensor multinomial(In weights, int64_t samples, const MultinomialOptions& options) {
  const int64_t needed = options.replacement ? std::min<int64_t>(samples, 1) : samples;
  if (weights.rank() == 0 || samples < 0 || weights.size(-1) < needed) {
    throw ShapeError(
        fmt::format("multinomial: cannot draw {} samples {} replacement from weights [..., "
                    "classes] of shape {}.",
                    samples, options.replacement ? "with" : "without", weights.shape()));
  }
  Shape shape = weights.shape();
  shape[shape.rank() - 1] = samples;
  if (shape.elements() == 0)
    return constant(Internals::backend(weights.device()), shape, 0, DType::i64);
  const Tensor reals = stop_gradient(weights).to(core::compute_type(as_floating(weights.dtype())));
  check_weights(reals, needed);
  return samples > needed ? with_replacement(reals, shape) : without_replacement(reals, samples);
}

}  // namespace ferry
