#pragma once

#include "backends/cpu/cpu.hpp"
#include "support/model_checks.hpp"
#include "tensor/data.hpp"

namespace ferry::testing {

using Tensors = std::vector<Tensor>;

inline Device reference_device() { return Internals::device(core::cpu::reference_backend()); }

inline bool has_f64(const Device& device) {
  const core::Backend& backend = Internals::backend(device);
  return backend.is_host() || static_cast<const core::GpuBackend&>(backend).target().has_f64;
}

/// `tolerance` is relative to the largest expected element, or to 1 if that is larger.
inline ::testing::AssertionResult is_close(const Tensor& found, const Tensor& expected,
                                           double tolerance) {
  if (found.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << "the shape is " << to_string(found.shape()) << ", not "
                                         << to_string(expected.shape());
  }
  const std::vector<double> values = values_of(expected);
  double scale = 1;
  for (const double value : values)
    scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  return holds(found, values, tolerance * scale);
}

}  // namespace ferry::testing
