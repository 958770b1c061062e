#pragma once

#include <functional>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {

using Tensors = std::vector<Tensor>;

/// The plans made for one function, one for each signature of its inputs.
class Plans {
 public:
  Plans();
  Tensors call(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& f) const;

 private:
  struct Cache;
  std::shared_ptr<Cache> cache_;
};

template <class Result>
Tensors to_tensors(const Result& result) {
  if constexpr (std::is_same_v<Result, Tensor> || std::is_same_v<Result, Tensors>) {
    return Tensors{result};
  } else {
    return std::apply([](const auto&... parts) { return Tensors{parts...}; }, result);
  }
}

template <class Result>
Result from_tensors(const Tensors& tensors) {
  if constexpr (std::is_same_v<Result, Tensors>) {
    return tensors;
  } else if constexpr (std::is_same_v<Result, Tensor>) {
    return tensors[0];
  } else if constexpr (!std::is_void_v<Result>) {
    Result result;
    size_t next = 0;
    std::apply([&](auto&... parts) { ((parts = tensors[next++]), ...); }, result);
    return result;
  }
}

}  // namespace detail

/// What `compile` returns. Copies share their plans.
template <class F>
class Compiled {
 public:
  explicit Compiled(F f) : f_(std::move(f)) {}

  template <class... Inputs>
  auto operator()(const Inputs&... inputs) const {
    return call_spread({Tensor(inputs)...}, std::index_sequence_for<Inputs...>());
  }

  /// For an `f` that takes a vector of tensors, of any length.
  auto operator()(const std::vector<Tensor>& inputs) const { return call(inputs, f_); }

 private:
  template <size_t... I>
  auto call_spread(const detail::Tensors& inputs, std::index_sequence<I...> /*positions*/) const {
    return call(inputs, [this]([[maybe_unused]] const detail::Tensors& x) { return f_(x[I]...); });
  }

  template <class Body>
  auto call(const detail::Tensors& inputs, const Body& body) const {
    using Result = std::decay_t<decltype(body(inputs))>;
    return detail::from_tensors<Result>(plans_.call(inputs, [&](const detail::Tensors& x) {
      if constexpr (std::is_void_v<Result>) {
        body(x);
        return detail::Tensors();
      } else {
        return detail::to_tensors(body(x));
      }
    }));
  }

  F f_;
  detail::Plans plans_;
};

/// Makes a function of tensors faster: it is traced once for each shape, dtype and device of its
/// inputs, and its operations are fused and replayed. `f` returns nothing, a Tensor, or a vector,
/// tuple, pair or array of them.
///
/// The numbers and tensors that `f` captures are fixed when it is traced; Params, States, modes and
/// the learning rate stay live. Inside `f`, values cannot be read or moved to another device.
template <class F>
Compiled<F> compile(F f) {
  return Compiled<F>(std::move(f));
}

inline Compiled<Tensor (*)(const Tensor&)> compile(Tensor (*f)(const Tensor&)) {
  return Compiled<Tensor (*)(const Tensor&)>(f);
}

}  // namespace ferry
FERRY_EXPORT_END
