#pragma once

// Gradients are returned, never accumulated. Calls nest, which gives higher derivatives.

#include <functional>
#include <memory>
#include <optional>
#include <tuple>

#include "ferry/export.hpp"
#include "ferry/model.hpp"

FERRY_EXPORT_BEGIN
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
  friend detail::Internals;
  struct Table;
  std::shared_ptr<const Table> table_;
};

template <class Value>
struct WithGradients {
  Value value;
  Gradients gradients;

  auto ferry_members() { return std::tie(value, gradients); }
};

using ValueAndGradients = WithGradients<Tensor>;

namespace detail {

/// With a 0-d `scale`, the backward pass runs on gradients that much larger, and they are divided
/// by it at the end, in f32 or wider.
ValueAndGradients with_gradient(const std::function<Tensor()>& f, const Fields& fields,
                                const Tensor& scale = {});

template <class Result>
Tensor loss_in(const Result& result) {
  if constexpr (std::is_convertible_v<Result, Tensor>) {
    return result;
  } else {
    return std::get<0>(result);
  }
}

/// Gives `differentiate` the loss alone, and puts back whatever else `f` returned.
template <class F, class Differentiate>
auto passing_extras(F& f, const Differentiate& differentiate) {
  using Result = std::decay_t<decltype(f())>;
  if constexpr (std::is_convertible_v<Result, Tensor>) {
    return differentiate(std::ref(f));
  } else {
    std::optional<Result> result;
    Gradients gradients = differentiate([&] { return loss_in(result.emplace(f())); }).gradients;
    return WithGradients<Result>{std::move(*result), std::move(gradients)};
  }
}

/// What `f()` gives when `scope` calls it.
template <class F>
auto result_within(void (*scope)(const std::function<void()>&), const F& f) {
  using Result = std::decay_t<decltype(f())>;
  if constexpr (std::is_void_v<Result>) {
    scope(f);
  } else {
    std::optional<Result> result;
    scope([&] { result.emplace(f()); });
    return std::move(*result);
  }
}

void call_without_gradient(const std::function<void()>& f);
void stop_gradients(const Fields& fields);

}  // namespace detail

/// Calls `f`, whose result has one element, and differentiates it by the model's parameters.
/// The model may also be a Param, or a container of models. If `f` returns a tuple or pair, its
/// first part is differentiated, and the whole of it is the value.
template <class F, detail::AnyModel Model>
auto with_gradient(F&& f, const Model& model) {
  return detail::passing_extras(f, [&](const std::function<Tensor()>& loss) {
    return detail::with_gradient(loss, detail::Fields(model));
  });
}

/// The same value, through which no gradient flows.
Tensor stop_gradient(const Tensor& x);

/// `f()`, with every layer in test mode and nothing recorded, even inside a gradient.
///
///     const Tensor targets = without_gradient([&] { return teacher(x); });
template <class F>
auto without_gradient(F&& f) {
  return detail::result_within(detail::call_without_gradient, [&] {
    if constexpr (detail::AnyModel<decltype(f())>) {
      // It may give back a tensor that it was given, which the gradient outside still follows.
      auto result = f();
      detail::stop_gradients(detail::Fields(result));
      return result;
    } else {
      return f();
    }
  });
}

}  // namespace ferry
FERRY_EXPORT_END
