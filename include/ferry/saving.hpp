#pragma once

// Models and optimisers as safetensors files. A tensor's name is its path, as in "2.conv.weight".

#include <string>
#include <type_traits>

#include "ferry/model.hpp"

namespace ferry {

namespace detail {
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

}  // namespace ferry
