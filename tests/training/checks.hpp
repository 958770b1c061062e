#pragma once

#include "io/weights/safetensors.hpp"
#include "support/comparing.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {

/// What tests/fixtures/make_training.py recorded, on the CPU. Real numbers are f64.
inline Tensor recorded(const std::string& name) {
  static const NamedTensors all = read_safetensors(beside_program("fixtures/training.safetensors"));
  return all.at(name);
}

/// The same, as the input of a test in f32.
inline Tensor recorded(const std::string& name, const Target& on) {
  return f32(recorded(name)).to(on.device);
}

/// Only the rows of a table that are in the sample also run on OpenCL.
inline OpenCl sampled(const std::string& name, const std::set<std::string>& sample) {
  return sample.contains(name) ? OpenCl::run : OpenCl::skip;
}

/// y = w * (w * x), with one w under two names.
struct Tied {
  Param inner = Param(full({}, 3));
  Param outer = inner;
  FERRY_LAYER(inner, outer)

  Tensor operator()(const Tensor& x) const { return outer * (inner * x); }
};

struct Pair {
  Param first = Param(ones({2})), second = Param(ones({2}));
  FERRY_LAYER(first, second)

  Tensor operator()(const Tensor& x) const { return sum(x * first) + sum(x * second); }
};

/// Each call takes a step down `model(x)`, by default at 1.
template <class Model>
auto stepper(const Target& on, const Model& model, const Optimiser& optimiser) {
  const auto step = on.prepare([=](const Tensor& x) {
    update(optimiser, model, with_gradient([&] { return model(x); }, model, optimiser).gradients);
  });
  return [=](float x = 1) { step(on.tensor({x}, {})); };
}

}  // namespace ferry::testing
