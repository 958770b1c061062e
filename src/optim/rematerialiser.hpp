#pragma once

#include "base/flat_map.hpp"
#include "ferry/tensor.hpp"

namespace ferry {

class Recorder;

/// Has a plan compute values a second time, instead of keeping them in memory.
class Rematerialiser {
 public:
  /// Only what is traced from now on is computed again.
  Rematerialiser();

  /// The same value, from copies of the elementwise operations that made it. Outside a trace, `x`.
  Tensor copy_of(const Tensor& x);

 private:
  int copy_of_node(Recorder& recorder, int number);

  int first_node_ = 0;
  core::FlatMap copies_;  ///< By the node's number plus one.
};

}  // namespace ferry
