#pragma once

// For testing layers and training on every device, eagerly and compiled.

#include <gtest/gtest.h>

#include <cmath>
#include <ferry/ferry.hpp>
#include <functional>
#include <limits>

#include "tensor/data.hpp"

namespace ferry::testing {

constexpr float inf = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

/// Is it a processor behind OpenCL or Vulkan, where each kernel takes up to a second to compile?
inline bool compiles_slowly(const Device& device) {
  const core::Backend& backend = Internals::backend(device);
  return !backend.is_host() &&
         static_cast<const core::GpuBackend&>(backend).target().compiles_slowly;
}

/// A device, and a way to run on it.
struct Target {
  Device device;
  bool compiled;

  template <class T = float>
  Tensor tensor(const std::vector<T>& values, const Shape& shape) const {
    return Tensor(values, shape).to(device);
  }

  /// `f` as it is, or compiled.
  template <class F>
  auto prepare(F f) const {
    return [f, plans = compile(f), compiled = compiled](const auto&... inputs) {
      return compiled ? plans(inputs...) : f(inputs...);
    };
  }
};

/// In CI the GPUs are PoCL and lavapipe, which take up to a second to compile each kernel. So only
/// a sample of the tests runs on it, and only compiled, which needs fewer kernels.
enum class OpenCl { skip, run };

inline void on_every_target(const std::function<void(const Target&)>& test,
                            OpenCl opencl = OpenCl::skip) {
  for (const Device& device : devices()) {
    for (const bool compiled : {false, true}) {
      if (compiles_slowly(device) && !(opencl == OpenCl::run && compiled)) continue;
      SCOPED_TRACE(device.name() + (compiled ? ", compiled" : ", eager"));
      test({device, compiled});
    }
  }
}

/// Wants NaN and infinity in the same places on both sides.
inline ::testing::AssertionResult holds(const Tensor& tensor, const std::vector<double>& expected,
                                        double tolerance = 1e-6) {
  const std::vector<double> found = cpu(tensor).to_vector<double>();
  if (found.size() != expected.size()) {
    return ::testing::AssertionFailure() << "the shape is " << to_string(tensor.shape());
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == expected[i] || std::abs(found[i] - expected[i]) <= tolerance) continue;
    if (std::isnan(found[i]) && std::isnan(expected[i])) continue;
    return ::testing::AssertionFailure()
           << "element " << i << " is " << found[i] << ", not " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

inline std::vector<double> values_of(const Tensor& x) { return cpu(x).to_vector<double>(); }

template <class Model>
std::vector<std::string> paths_of(const Model& model) {
  const detail::Fields fields(model);
  std::vector<std::string> paths;
  for (const detail::Field& field : fields.list()) {
    if (field.mode == nullptr) paths.push_back(field.path);
  }
  return paths;
}

/// Does `action` throw an `Expected` whose message holds all the parts?
template <class Expected = Error>
::testing::AssertionResult fails_with(const std::function<void()>& action,
                                      const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Expected& error) {
    for (const std::string& part : parts) {
      if (std::string(error.what()).find(part) != std::string::npos) continue;
      return ::testing::AssertionFailure() << '"' << part << "\" is not in: " << error.what();
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace ferry::testing
