#pragma once

// Gradients are returned, never accumulated. Calls nest, which gives higher derivatives.

#include <functional>
#include <memory>

#include "ferry/model.hpp"

namespace ferry {

namespace detail {
Tensor gradient(const std::function<Tensor(const Tensor&)>& f, const Tensor& x);
}

/// The gradient at `x` of `f`, whose result has one element.
template <class F>
Tensor gradient(F&& f, const Tensor& x) {
  return detail::gradient(std::ref(f), x);
}

inline Tensor gradient(Tensor (*f)(const Tensor&), const Tensor& x) {
  return detail::gradient(f, x);
}

/// A gradient for each of a model's parameters that the value depended on.
class Gradients {
 public:
  /// Throws, saying why, if the parameter has none.
  Tensor operator[](const Param& param) const;
  bool contains(const Param& param) const;

 private:
  friend struct Internals;
  struct Table;
  std::shared_ptr<const Table> table_;
};

struct ValueAndGradients {
  Tensor value;
  Gradients gradients;
};

namespace detail {
ValueAndGradients with_gradient(const std::function<Tensor()>& f, const Fields& fields);
}

/// Calls `f`, whose result has one element, and differentiates it by the model's parameters.
/// The model may also be a Param, or a container of models.
template <class Model>
ValueAndGradients with_gradient(const std::function<Tensor()>& f, const Model& model) {
  return detail::with_gradient(f, detail::Fields(model));
}

/// The same value, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);

}  // namespace ferry
