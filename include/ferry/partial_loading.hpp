#pragma once

// Loading what a model and a file of weights have in common, when they differ in names or extent.

#include <functional>
#include <string>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/saving.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct LoadPartOptions {
  /// Only the file's names that start so are taken, and they lose it: "encoder.".
  std::string prefix = {};
  /// Then gives the model's name for each of them, or "" to leave it out.
  std::function<std::string(const std::string&)> rename = {};
  /// The model's tensors that the file lacks keep their values, and are no error.
  bool allow_missing = false;
};

struct LoadedPart {
  std::vector<std::string> missing;  ///< The model's names that got no value.
  std::vector<std::string> unused;   ///< The file's names that were not taken.
};

namespace detail {
LoadedPart load_part(const Fields& fields, const std::string& path, const LoadPartOptions& options);
}

/// As `load`, but the file may hold more than the model, and under other names. It throws
/// FileError, and changes nothing, if no name fits, if two become one, or if a shape differs.
///
///     load_part(model.encoder, "classifier.safetensors", {.prefix = "bert."});
template <detail::AnyModel Model>
LoadedPart load_part(Model& model, const std::string& path, const LoadPartOptions& options = {}) {
  static_assert(!std::is_const_v<Model>, "load_part changes the model, so it must not be const");
  return detail::load_part(detail::Fields::complete("load_part", model), path, options);
}

}  // namespace ferry
FERRY_EXPORT_END
