#pragma once

#include <cmath>

#include "compile/profile.hpp"
#include "support/comparing.hpp"

namespace ferry::testing {

using T = const Tensor&;
using Function = std::function<Tensors(const Tensors&)>;

/// The value of `f`, and then the gradients, by the first `count` inputs, of its product with the
/// last input.
inline Function with_gradients(std::function<Tensor(const Tensors&)> f, size_t count) {
  return [f = std::move(f), count](Tensors in) {
    std::vector<Param> params;
    for (size_t i = 0; i < count; ++i) params.push_back(Internals::derived_param(in[i]));
    Tensors results(1);
    const auto loss = [&] {
      std::ranges::copy(params, in.begin());
      results[0] = f(in);
      return sum(results[0] * in.back());
    };
    const Gradients gradients = with_gradient(loss, params).gradients;
    for (const Param& param : params)
      results.push_back(gradients.contains(param) ? gradients[param] : zeros_like(param));
    return results;
  };
}

/// What the kernels of one call are said to do.
inline std::string kernels_of(const Function& f, const Tensors& in) {
  const core::Profile profile;
  compile(f)(in);
  std::string all;
  for (const auto& step : profile.steps()) all += step.problem + "\n";
  return all;
}

/// `f` gets its reals in `dtype`, and `formula` gets the same numbers in f64, on which nothing is
/// fused.
inline void expect_agreement(const Function& f, const Function& formula, const Tensors& inputs,
                             const Device& device, DType dtype, bool is_compiled) {
  Tensors exact, narrow;
  for (const Tensor& input : inputs) {
    const Tensor rounded = is_floating(input.dtype()) ? input.to(dtype) : input;
    narrow.push_back(rounded.to(device));
    exact.push_back(is_floating(input.dtype()) ? rounded.to(DType::f64) : input);
  }
  const Tensors wanted = formula(exact), found = is_compiled ? compile(f)(narrow) : f(narrow);
  // The weights and the results are each rounded once.
  const double tolerance = dtype == DType::bf16 ? 0x1p-6 : dtype == DType::f16 ? 0x1p-9 : 0x1p-17;
  const auto length = [](T x) { return sqrt(sum(square(x))).item<double>(); };
  for (size_t i = 0; i < wanted.size(); ++i) {
    EXPECT_TRUE(is_close(found[i], wanted[i], tolerance)) << "result " << i;
    // That allows much beside small values, as an average over many keys is.
    // The gradients of q and k are differences, which inherit the rounding of the first result.
    EXPECT_LE(length(cpu(found[i]).to(DType::f64) - wanted[i]),
              tolerance / 2 * std::max(length(wanted[i]), length(wanted[0])))
        << "result " << i;
  }
}

}  // namespace ferry::testing
