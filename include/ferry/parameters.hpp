#pragma once

// A model's parameters taken together. A tied parameter counts once, and stays tied in each model
// that these return. A Param or a container of models will do as a model, except for the casts.

#include <functional>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/function.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
std::vector<Param> trainables(const Fields& fields);
Device get_device(const Fields& fields);
void map_cells(const Fields& fields, const Function<Tensor>& f);
void cast_cells(const Fields& fields, DType dtype);
Tensor flat_params(const Fields& fields);
void rebuild_params(const Fields& fields, const Tensor& flat);

template <class Model>
Model with_cast_cells(Model model, DType dtype) {
  cast_cells(Fields(model), dtype);
  return model;
}
}  // namespace detail

/// The parameters, in the order of their declaration. A field that is a State or a plain Tensor is
/// not trained.
template <detail::AnyModel Model>
std::vector<Param> trainables(const Model& model) {
  return detail::trainables(detail::Fields::complete("trainables", model));
}

/// Where a tensor, model or optimiser is. Throws DeviceError if it is on several devices.
/// One that holds no tensors is on the CPU.
template <detail::AnyModel Model>
Device get_device(const Model& model) {
  return detail::get_device(detail::Fields(model));
}

/// A model with cells of its own, which hold `f` of each Param, State and Tensor of this one.
template <detail::AnyModel Model>
[[nodiscard]] Model fmap(const detail::Function<Tensor>& f, Model model) {
  detail::map_cells(detail::Fields(model), f);
  return model;
}

// These convert what is floating, and return a model with cells of its own. In a model, f16 and
// bf16 leave in f32 each State, each plain Tensor that they would round, each Param that is too
// large or too small for them, and BatchNorm, InstanceNorm and GroupNorm.

[[nodiscard]] Tensor f16(const Tensor& x);
[[nodiscard]] Tensor bf16(const Tensor& x);
[[nodiscard]] Tensor f32(const Tensor& x);
[[nodiscard]] Tensor f64(const Tensor& x);

template <detail::HasFields Model>
[[nodiscard]] Model f16(const Model& model) {
  return detail::with_cast_cells(model, DType::f16);
}

template <detail::HasFields Model>
[[nodiscard]] Model bf16(const Model& model) {
  return detail::with_cast_cells(model, DType::bf16);
}

template <detail::HasFields Model>
[[nodiscard]] Model f32(const Model& model) {
  return detail::with_cast_cells(model, DType::f32);
}

template <detail::HasFields Model>
[[nodiscard]] Model f64(const Model& model) {
  return detail::with_cast_cells(model, DType::f64);
}

template <class Model>
struct Destructured {
  /// The elements of `trainables(model)` end to end, each in row-major order, in the widest dtype.
  Tensor flat;
  /// A model with its parameters from such a vector, in their own dtypes. Gradients flow through
  /// them to the vector, inside `compile` too. It shares the first model's statistics and modes.
  std::function<Model(const Tensor&)> rebuild;
};

template <detail::AnyModel Model>
Destructured<Model> destructure(const Model& model) {
  return {detail::flat_params(detail::Fields::complete("destructure", model)),
          [model](const Tensor& flat) {
            Model rebuilt = model;
            detail::rebuild_params(detail::Fields(rebuilt), flat);
            return rebuilt;
          }};
}

}  // namespace ferry
FERRY_EXPORT_END
