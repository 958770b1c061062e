#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "ferry/export.hpp"
#include "ferry/model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry::detail {

template <class F, class Argument>
concept GivesTensor = std::is_invocable_r_v<Tensor, const F&, const Argument&>;

/// A layer is no plain function: its parameters would be hidden from training.
template <class F, class Argument>
concept PlainFunction = !HasFields<F> && GivesTensor<F, Argument>;

/// Throws if the function is a struct that holds a parameter.
void require_plain(const Fields& function);

enum class LayerPolicy { refused, allowed };

template <class F, class Argument, LayerPolicy layers>
concept Accepted = PlainFunction<F, Argument> ||
    (layers == LayerPolicy::allowed && GivesTensor<F, Argument>);

/// A std::function that also takes the name of an overloaded function, such as `tanh` or `zeros`.
template <class Argument, LayerPolicy layers = LayerPolicy::refused>
class Function {
 public:
  Function(Tensor (*f)(const Argument&)) : f_(f) {}
  template <Accepted<Argument, layers> F>
  Function(F f) : f_(std::move(f)) {
    if constexpr (layers == LayerPolicy::refused && std::is_same_v<Argument, Tensor> &&
                  !std::is_trivially_copyable_v<F>) {
      if (const F* held = f_.template target<F>()) require_plain(Fields::surveyed("", *held));
    }
  }

  Tensor operator()(const Argument& argument) const { return f_(argument); }

  /// The function's name, if it has one that can be found.
  std::string description() const {
    using Plain = Tensor (*)(const Argument&);
    const Plain* plain = f_.template target<Plain>();
    return plain != nullptr ? description_of<Plain>(plain) : type_name(f_.target_type());
  }

 private:
  std::function<Tensor(const Argument&)> f_;
};

}  // namespace ferry::detail
FERRY_EXPORT_END
