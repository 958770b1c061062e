#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/nested.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {

/// One call of a compiled function, whatever its types.
class Invocation {
 public:
  virtual void visit_arguments(Visitor& visitor) = 0;
  virtual void call() = 0;
  /// For the paths of its layers, if the function is a model.
  virtual Fields fields() const = 0;

  // For a pure function, whose result is made again without calling it.
  virtual void visit_result(Visitor& visitor) = 0;
  virtual std::shared_ptr<const void> copy_of_result() const = 0;
  virtual void set_result(const void* copy) = 0;

 protected:
  ~Invocation() = default;
};

/// The plans made for one function.
class Plans {
 public:
  Plans();
  void call(Invocation& invocation, bool is_pure) const;
  static std::string graph(Invocation& invocation);

 private:
  struct Cache;
  std::shared_ptr<Cache> cache_;
};

/// What the function is given for an argument. One that may hold tensors is a copy, with
/// placeholders for them.
template <class T>
using Passed = std::conditional_t<
    std::is_convertible_v<const T&, Tensor>, Tensor,
    std::conditional_t<Nested<T> && !Plain<T> && !PlainSequence<T>, T, const T&>>;

template <class F, bool is_pure, class... Inputs>
class InvocationOf final : public Invocation {
 public:
  using Returned = std::decay_t<std::invoke_result_t<const F&, const Passed<Inputs>&...>>;
  using Result = std::conditional_t<std::is_void_v<Returned>, std::tuple<>, Returned>;

  InvocationOf(const F& f, const Inputs&... inputs) : f_(f), arguments_(inputs...) {}

  void visit_arguments(Visitor& visitor) override {
    std::apply([&](auto&... arguments) { (visit(arguments, visitor), ...); }, arguments_);
  }
  void call() override {
    if constexpr (std::is_void_v<Returned>) {
      std::apply(f_, std::as_const(arguments_));
      result_.emplace();
    } else {
      result_.emplace(std::apply(f_, std::as_const(arguments_)));
    }
  }
  Fields fields() const override {
    if constexpr (HasFields<F>) return Fields(f_);
    return {};
  }

  void visit_result([[maybe_unused]] Visitor& visitor) override {
    if constexpr (is_pure) visit_nested(*result_, visitor);
  }
  std::shared_ptr<const void> copy_of_result() const override {
    if constexpr (is_pure) return std::make_shared<Result>(*result_);
    return nullptr;
  }
  void set_result([[maybe_unused]] const void* copy) override {
    if constexpr (is_pure) result_.emplace(*static_cast<const Result*>(copy));
  }

  Returned take_result() {
    if constexpr (!std::is_void_v<Returned>) return std::move(*result_);
  }

 private:
  template <class T>
  static void visit([[maybe_unused]] T& argument, [[maybe_unused]] Visitor& visitor) {
    if constexpr (!std::is_const_v<T>) {
      visit_nested(argument, visitor);
    } else if constexpr (is_pure) {
      std::remove_const_t<T> copy = argument;
      visit_nested(copy, visitor);
    }
  }

  const F& f_;
  std::tuple<Passed<Inputs>...> arguments_;
  std::optional<Result> result_;
};

template <class F, bool is_pure, class... Inputs>
constexpr bool can_call() {
  if constexpr (!std::is_invocable_v<const F&, const Passed<Inputs>&...>) {
    static_assert(sizeof(F*) == 0,
                  "compile: the function cannot be called with these arguments. It takes them by "
                  "value or by const reference, and is not mutable.");
  } else if constexpr (is_pure && !(Nested<Passed<Inputs>> && ...)) {
    static_assert(sizeof(F*) == 0,
                  "compile_pure: an argument is not made of tensors and numbers. Use compile.");
  } else if constexpr (is_pure && !Nested<typename InvocationOf<F, false, Inputs...>::Result>) {
    static_assert(sizeof(F*) == 0,
                  "compile_pure: the result is not made of tensors and numbers. Use compile.");
  } else {
    return true;
  }
  return false;
}

}  // namespace detail

/// What `compile` and `compile_pure` return. Copies share their plans, and any number of threads
/// may call them.
template <class F, bool is_pure = false>
class Compiled {
 public:
  explicit Compiled(F f) : f_(std::move(f)) {}

  template <class... Inputs>
  auto operator()(const Inputs&... inputs) const {
    return call(inputs...);
  }
  /// For tensors in braces.
  template <class Element = Tensor>
  auto operator()(const std::vector<std::type_identity_t<Element>>& inputs) const {
    return call(inputs);
  }

  /// The operations that a call with these arguments is made of, a line each, with their layers.
  /// The function is called, but nothing is computed and no Param or State changes.
  template <class... Inputs>
  std::string graph(const Inputs&... inputs) const {
    if constexpr (detail::can_call<F, false, Inputs...>()) {
      detail::InvocationOf<F, false, Inputs...> invocation(f_, inputs...);
      return detail::Plans::graph(invocation);
    }
    return {};
  }

 private:
  template <class... Inputs>
  auto call(const Inputs&... inputs) const {
    if constexpr (detail::can_call<F, is_pure, Inputs...>()) {
      detail::InvocationOf<F, is_pure, Inputs...> invocation(f_, inputs...);
      plans_.call(invocation, is_pure);
      return invocation.take_result();
    }
  }

  F f_;
  detail::Plans plans_;
};

/// Makes a function faster: `compile(f)(x...)` gives what `f(x...)` gives, to rounding, or throws.
///
/// `f` runs at every call, on placeholders, and what it does is compared with what it did before.
/// So it may read anything, and take and return anything. Its operations are then run fused. Inside
/// `f`, what depends on an argument, a Param or a State cannot be read or moved to another device.
template <class F>
Compiled<F> compile(F f) {
  return Compiled<F>(std::move(f));
}

inline Compiled<Tensor (*)(const Tensor&)> compile(Tensor (*f)(const Tensor&)) {
  return Compiled<Tensor (*)(const Tensor&)>(f);
}

/// The same without that check, which takes the host a few tenths of a microsecond an operation.
/// `f` runs only for arguments of new shapes or with new numbers. You promise that it has no effect
/// but on Params, States and optimisers, and that nothing else that it reads will change. Their
/// values, modes and an optimiser's settings stay live.
template <class F>
Compiled<F, true> compile_pure(F f) {
  return Compiled<F, true>(std::move(f));
}

}  // namespace ferry
FERRY_EXPORT_END
