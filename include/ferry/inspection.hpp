#pragma once

// Looking at a model: its layers, its sizes, and the shapes that pass through it.

#include <functional>
#include <iosfwd>

#include "ferry/chain.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
std::string to_string(const Fields& fields);
void print(const Fields& fields);
int64_t parameter_count(const Fields& fields);
Shape output_size(const std::function<Tensor(const Tensor&)>& f, const Fields& fields,
                  const Shape& input, DType dtype);
}  // namespace detail

/// The model and all the layers within it, each before its parts.
template <detail::AnyModel Model>
std::vector<Module> modules(const Model& model) {
  return detail::Fields(model).modules();
}
template <detail::AnyModel Model>
void modules(const Model&& model) = delete;

/// The number of trained values. Tied ones count once.
template <detail::AnyModel Model>
int64_t parameter_count(const Model& model) {
  return detail::parameter_count(detail::Fields(model));
}

/// The tree of layers with each one's number of parameters, then the totals and bytes. It flags a
/// layer that holds NaN or infinity, or whose parameters are all zero, and so waits for the device.
/// A layer with a member `std::string description() const` is shown as that.
template <detail::HasFields Model>
std::string to_string(const Model& model) {
  return detail::to_string(detail::Fields(model));
}

template <detail::HasFields Model>
std::ostream& operator<<(std::ostream& stream, const Model& model) {
  return stream << ferry::to_string(model);
}

/// Writes that to standard output.
template <detail::HasFields Model>
void print(const Model& model) {
  detail::print(detail::Fields(model));
}

/// The shape of the output for an input of this shape, batch axis included. The model is traced as
/// by `compile`, so the input takes no memory or arithmetic, and no state changes.
template <class Model>
Shape output_size(const Model& model, const Shape& input, DType dtype = DType::f32) {
  return detail::output_size(std::cref(model), detail::Fields(model), input, dtype);
}

namespace detail {

template <class F>
concept MakesFromSize = std::is_invocable_r_v<AnyLayer, const F&, int64_t>;
template <class F>
concept MakesFromShape = !MakesFromSize<F> && std::is_invocable_r_v<AnyLayer, const F&, Shape>;

/// An element of `auto_size`'s list.
class LayerMaker {
 public:
  LayerMaker(const AnyLayer& layer);
  LayerMaker(Tensor (*f)(const Tensor&)) : LayerMaker(AnyLayer(f)) {}
  template <Layer L>
  LayerMaker(L layer) : LayerMaker(AnyLayer(std::move(layer))) {}
  template <MakesFromShape F>
  LayerMaker(F make) : make_(std::move(make)) {}
  template <MakesFromSize F>
  LayerMaker(F make)
      : make_([make](const Shape& x) { return make(size_along(x, axis_for<F>())); }) {}

  AnyLayer make(const Shape& input) const { return make_(input); }

 private:
  template <class F>
  static constexpr int axis_for() {
    using Made = std::invoke_result_t<const F&, int64_t>;
    if constexpr (requires { Made::input_axis; }) return Made::input_axis;
    return -1;
  }
  static int64_t size_along(const Shape& shape, int axis);

  std::function<AnyLayer(const Shape&)> make_;
};

}  // namespace detail

/// A Chain for inputs of this shape. In place of a layer the list may have a function that makes
/// one from its input size: the channels for convolutions and batch, instance and group norm, else
/// the last axis. A function of a Shape gets the whole shape.
///
///     auto_size({1, 3, 32, 32}, {[](int64_t in) { return Conv({3, 3}, in, 8); }, flatten,
///                                [](int64_t in) { return Dense(in, 10); }})
Chain auto_size(const Shape& input, std::initializer_list<detail::LayerMaker> layers,
                DType dtype = DType::f32);

}  // namespace ferry
FERRY_EXPORT_END
