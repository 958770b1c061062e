#include "ferry/initialisers.hpp"

#include <cmath>

#include "ferry/elementwise.hpp"
#include "ferry/random.hpp"

namespace ferry {
namespace {

struct Fans {
  double in, out;
};

/// A vector counts as the weights from one input.
Fans fans(const Shape& shape) {
  double taps = 1;
  for (int axis = 2; axis < shape.rank(); ++axis) taps *= shape[axis];
  return {.in = shape.rank() > 1 ? shape[1] * taps : 1,
          .out = shape.rank() > 0 ? shape[0] * taps : 1};
}

Tensor uniform_within(const Shape& shape, double bound) { return (2 * rand(shape) - 1) * bound; }

}  // namespace

Tensor glorot_uniform(const Shape& shape) { return glorot_uniform(shape, 1); }

Tensor glorot_uniform(const Shape& shape, double gain) {
  const Fans fan = fans(shape);
  return uniform_within(shape, gain * std::sqrt(6 / (fan.in + fan.out)));
}

Tensor kaiming_uniform(const Shape& shape) { return kaiming_uniform(shape, std::sqrt(2.0)); }

Tensor kaiming_uniform(const Shape& shape, double gain) {
  return uniform_within(shape, gain * std::sqrt(3 / fans(shape).in));
}

}  // namespace ferry
