#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct KernelTime {
  std::string kernel;   ///< "ferry:gemm"
  std::string problem;  ///< "matmul [64, 784] [784, 10] -> f32 [64, 10]"
  /// The path of the layer that its main operation belongs to, or an ONNX node's name.
  std::string layer;
  double seconds = 0;
  /// What its bytes or its arithmetic would take at the device's best rates, whichever is more.
  double floor_seconds = 0;
  int64_t bytes = 0;      ///< Those that it has to read and write.
  double operations = 0;  ///< The multiplications and additions of its products.
};

struct KernelProfile {
  std::vector<KernelTime> kernels;  ///< In the order in which they ran.
  /// The device's best rates: for a copy, and for a large matmul in the dtype that had most work.
  double bytes_per_second = 0, operations_per_second = 0;
};

/// Calls `work` once, and times each kernel of the compiled functions that it calls on this thread.
/// They are tuned for their sizes first, and their results are what they would have been.
KernelProfile profile_kernels(const std::function<void()>& work);

/// A table in which equal kernels share a line, those furthest above their floors first.
std::string to_string(const KernelProfile& profile);

}  // namespace ferry
FERRY_EXPORT_END
