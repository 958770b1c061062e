#pragma once

#include "tensor/data.hpp"

namespace ferry {

/// Can its values be looked at now, without waiting for a device? Only then can bad ones throw.
inline bool is_readable(const Tensor& x) {
  return x.device() == Device() && !Internals::data(x).is_traced();
}

}  // namespace ferry
