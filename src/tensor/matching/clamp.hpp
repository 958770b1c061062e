#pragma once

#include "tensor/matching/traced.hpp"

namespace ferry {

/// A traced tensor as another one held between bounds, with no slope at or beyond them, as after
/// relu. It commutes with a maximum, in its values and in its gradient.
struct Clamp {
  static std::optional<Clamp> of(const Tensor& x);

  Tensor input;
  core::Map map;
};

}  // namespace ferry
