#pragma once

// Models and optimisers as safetensors files. A tensor's name is its path, as in "2.conv.weight".

#include <map>
#include <string>
#include <type_traits>

#include "ferry/model.hpp"

namespace ferry {

using NamedTensors = std::map<std::string, Tensor>;

namespace detail {
NamedTensors state(const Fields& fields);
void load_model(const Fields& fields, const NamedTensors& values);
void save(const Fields& fields, const std::string& path);
void load(const Fields& fields, const std::string& path);
}  // namespace detail

/// Writes parameters and state, tied ones under each of their names. An existing file is replaced
/// only once the new one is complete.
template <class Model>
void save(const Model& model, const std::string& path) {
  detail::save(detail::Fields(model), path);
}

/// Gives the model the file's values, keeping its devices, floating-point types and ties.
/// Unless all names and shapes match, it throws FileError, lists the differences and changes
/// nothing. One name is enough for a tied parameter; PyTorch's `num_batches_tracked` is ignored.
template <class Model>
void load(Model& model, const std::string& path) {
  static_assert(!std::is_const_v<Model>, "load changes the model, so it must not be const");
  detail::load(detail::Fields(model), path);
}

/// What `save` would write, left on its device. Later training does not change it.
template <class Model>
NamedTensors state(const Model& model) {
  return detail::state(detail::Fields(model));
}

/// As `load`, from what `state` gave or from another model. A mismatch throws ShapeError.
template <class Model, class Source>
void load_model(Model& model, const Source& source) {
  static_assert(!std::is_const_v<Model>, "load_model changes the model, so it must not be const");
  if constexpr (std::is_same_v<Source, NamedTensors>) {
    detail::load_model(detail::Fields(model), source);
  } else {
    detail::load_model(detail::Fields(model), state(source));
  }
}

}  // namespace ferry
