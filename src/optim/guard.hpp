#pragma once

#include <vector>

#include "ferry/tensor.hpp"

namespace ferry {

/// Finds out, on the device, whether a step's gradients and results are all finite. Under `compile`
/// that is one pass over what the step reads, and on a GPU it writes nothing but the verdict.
class Guard {
 public:
  /// Of 0-d booleans.
  struct Verdict {
    Tensor all_is_finite;
    Tensor blames_gradients;
  };

  Guard(const std::vector<Tensor>& gradients, const Device& device);

  /// `result` follows from the gradient of that number. An infinity that `old`, if it is given, has
  /// in the same place is no fault.
  void check(size_t gradient, const Tensor& result, const Tensor& old = {});
  Verdict verdict() const;

 private:
  /// Either may hold nothing.
  struct Suspect {
    Tensor gradient;
    /// The sum of 0 times each result: 0 or NaN. That takes fewer operations than a test of each.
    Tensor probe = {};
  };

  Device device_;
  /// One for each gradient, and then one for each result that has another shape.
  std::vector<Suspect> suspects_;
};

}  // namespace ferry
