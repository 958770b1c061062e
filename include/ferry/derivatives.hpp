#pragma once

// Beyond the gradient of a scalar: pullbacks, whole matrices of derivatives, and rules of your own.

#include <functional>
#include <vector>

#include "ferry/gradient.hpp"

namespace ferry {

/// A function of one tensor: a lambda, a layer, or a plain function such as `tanh`.
class Function {
 public:
  template <class F, class = std::invoke_result_t<const F&, const Tensor&>>
  Function(F f) : call_(std::move(f)) {}
  Function(Tensor (*f)(const Tensor&)) : call_(f) {}

  Tensor operator()(const Tensor& x) const { return call_(x); }

 private:
  std::function<Tensor(const Tensor&)> call_;
};

struct ValueAndPullback {
  Tensor value;
  /// From a gradient of the value to that of `x`. It may be called many times.
  std::function<Tensor(const Tensor&)> back;
};

ValueAndPullback pullback(const Function& f, const Tensor& x);

struct ValueAndJacobian {
  Tensor value;
  Tensor jacobian;  ///< [the value's elements, x's elements]
};

/// These take one backward pass for each row.
ValueAndJacobian with_jacobian(const Function& f, const Tensor& x);
Tensor jacobian(const Function& f, const Tensor& x);
/// For a scalar `f`: [x's elements, x's elements].
Tensor hessian(const Function& f, const Tensor& x);
/// Its diagonal, in `x`'s shape.
Tensor diag_hessian(const Function& f, const Tensor& x);

/// `value`, whose gradient `g` reaches `inputs[i]` as `rule(g)[i]` and goes nowhere else. The rule
/// is written with ordinary operations, so it fuses and can be differentiated in its turn.
///
///     with_rule(floor(x), {x}, [](const Tensor& g) { return std::vector{g}; })
Tensor with_rule(const Tensor& value, const std::vector<Tensor>& inputs,
                 std::function<std::vector<Tensor>(const Tensor&)> rule);

namespace detail {
Tensor call_recomputing(const ferry::Function& f, const Fields& fields, const Tensor& x);
}

/// What `recompute` returns. Its parameters are saved under the layer's own names.
template <class Layer>
struct Recomputed {
  Layer layer;

  void ferry_fields(detail::Fields& fields, const std::string& path) { fields.add(path, layer); }
  Tensor operator()(const Tensor& x) const {
    return detail::call_recomputing(layer, detail::Fields(layer), x);
  }
};

/// Trades time for memory: a gradient keeps only the layer's input, and runs the layer again in the
/// backward pass, with the same random numbers and without updating its statistics twice.
template <class Layer>
Recomputed<Layer> recompute(Layer layer) {
  return {std::move(layer)};
}

}  // namespace ferry
