#pragma once

#include <cstddef>
#include <unordered_map>

#include "ferry/tensor.hpp"

namespace ferry {

/// Has a plan compute values a second time, instead of keeping them in memory.
class Rematerialiser {
 public:
  /// Only what is traced from now on is computed again.
  Rematerialiser();

  /// The same value, from copies of the elementwise operations that made it. Outside a trace, `x`.
  Tensor copy_of(const Tensor& x);

 private:
  int copy_of_node(int number);

  size_t first_node_ = 0;
  std::unordered_map<int, int> copies_;
};

}  // namespace ferry
