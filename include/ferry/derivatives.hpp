#pragma once

// Beyond the gradient of a scalar: pullbacks, whole matrices of derivatives, and rules of your own.

#include <functional>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/function.hpp"
#include "ferry/gradient.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// A lambda, a layer, or a plain function such as `tanh`.
using TensorFunction = detail::Function<Tensor, detail::LayerPolicy::allowed>;

struct ValueAndPullback {
  Tensor value;
  /// From a gradient of the value to that of `x`. It may be called many times.
  std::function<Tensor(const Tensor&)> back;
};

ValueAndPullback pullback(const TensorFunction& f, const Tensor& x);

struct ValueAndJacobian {
  Tensor value;
  Tensor jacobian;  ///< [the value's elements, x's elements]
};

/// These take one backward pass for each row.
ValueAndJacobian with_jacobian(const TensorFunction& f, const Tensor& x);
Tensor jacobian(const TensorFunction& f, const Tensor& x);
/// For a scalar `f`: [x's elements, x's elements].
Tensor hessian(const TensorFunction& f, const Tensor& x);
/// Its diagonal, in `x`'s shape.
Tensor diag_hessian(const TensorFunction& f, const Tensor& x);

/// `value`, whose gradient `g` reaches `inputs[i]` as `rule(g)[i]` and goes nowhere else. The rule
/// is written with ordinary operations, so it fuses and can be differentiated in its turn.
///
///     custom_gradient(floor(x), {x}, [](const Tensor& g) { return std::vector{g}; })
Tensor custom_gradient(const Tensor& value, const std::vector<Tensor>& inputs,
                       std::function<std::vector<Tensor>(const Tensor&)> rule);

namespace detail {
void call_recomputing(const std::function<void()>& block);
}

/// What `recompute` returns. Its parameters are saved under the layer's own names.
template <class Layer>
struct Recomputed {
  Layer layer;

  void ferry_fields(detail::Fields& fields, const std::string& path) { fields.add(path, layer); }

  template <class... Inputs>
  requires std::is_invocable_v<const Layer&, const Inputs&...>
  auto operator()(const Inputs&... inputs) const {
    return detail::result_within(detail::call_recomputing, [&] { return layer(inputs...); });
  }
};

/// Trades time for memory: a gradient keeps only what the layer is given or captures, and repeats
/// its operations in the backward pass. The layer is called once, takes and returns whatever it did
/// before, and has the same gradients.
template <class Layer>
Recomputed<Layer> recompute(Layer layer) {
  return {std::move(layer)};
}

}  // namespace ferry
FERRY_EXPORT_END
