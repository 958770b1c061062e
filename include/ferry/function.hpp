#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "ferry/model.hpp"

namespace ferry::detail {

template <class F, class Argument>
concept GivesTensor = std::is_invocable_r_v<Tensor, const F&, const Argument&>;

/// A layer is no plain function: its parameters would be hidden from training.
template <class F, class Argument>
concept PlainFunction = !HasFields<F> && GivesTensor<F, Argument>;

/// A std::function that also takes the name of an overloaded function, such as `tanh` or `zeros`.
template <class Argument>
class Function {
 public:
  Function(Tensor (*f)(const Argument&)) : f_(f) {}
  template <PlainFunction<Argument> F>
  Function(F f) : f_(std::move(f)) {}

  Tensor operator()(const Argument& argument) const { return f_(argument); }

 private:
  std::function<Tensor(const Argument&)> f_;
};

}  // namespace ferry::detail
