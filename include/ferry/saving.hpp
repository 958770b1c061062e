#pragma once

// Models and optimisers as safetensors files. A tensor's name is its path, as in "2.conv.weight".

#include <map>
#include <optional>
#include <string>
#include <type_traits>

#include "ferry/export.hpp"
#include "ferry/model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

using NamedTensors = std::map<std::string, Tensor>;
/// Text that a file holds beside its tensors. It is UTF-8.
using Metadata = std::map<std::string, std::string>;

/// All of a file's tensors, on the CPU. Here and wherever a model is loaded, `path` may also be the
/// index of a sharded checkpoint, model.safetensors.index.json, whose shards lie in its folder.
NamedTensors read_safetensors(const std::string& path);
/// Reads only the header, or those of all the shards.
Metadata read_safetensors_metadata(const std::string& path);
/// An existing file is replaced only once the new one is complete. The metadata gets
/// "format": "pt", which Hugging Face's loaders ask for, unless it has a format already.
void write_safetensors(const std::string& path, const NamedTensors& tensors,
                       const Metadata& metadata = {});

/// A model's last layer, which `load_pretrained` left as it was.
struct NewHead {
  std::string path;  ///< "fc"
  int64_t outputs = 0, outputs_in_file = 0;
};

struct PretrainedOptions {
  /// Leaves the last layer alone even if it fits, as when the classes are others but as many.
  bool new_head = false;
};

namespace detail {
NamedTensors state(const Fields& fields);
void load_model(const Fields& fields, const NamedTensors& values);
void save(const Fields& fields, const std::string& path, const Metadata& metadata);
void load(const Fields& fields, const std::string& path);
std::optional<NewHead> load_pretrained(const Fields& fields, const std::string& path,
                                       const PretrainedOptions& options);
}  // namespace detail

/// Writes parameters and state, tied ones under each of their names. An existing file is replaced
/// only once the new one is complete, and not if it is read-only.
///
/// It throws, and writes nothing, unless the parameters, an optimiser's state and the running
/// statistics (the States named `running_...`) are finite. Other States may hold infinities, as
/// masks do, but no NaN. `write_safetensors(path, state(model))` writes any values.
template <detail::AnyModel Model>
void save(const Model& model, const std::string& path, const Metadata& metadata = {}) {
  detail::save(detail::Fields::complete("save", model), path, metadata);
}

/// Gives the model the file's values, keeping its devices, floating-point types and ties.
/// Unless all names and shapes match, it throws FileError, lists the differences and changes
/// nothing. One name is enough for a tied parameter; PyTorch's `num_batches_tracked` is ignored.
/// It also refuses an optimiser of another rule, and a value that `save` would refuse, unless the
/// model holds that very infinity already.
template <detail::AnyModel Model>
void load(Model& model, const std::string& path) {
  static_assert(!std::is_const_v<Model>, "load changes the model, so it must not be const");
  detail::load(detail::Fields::complete("load", model), path);
}

/// As `load`, but the file may be for another number of classes. The model's last layer then keeps
/// its own values, and is returned.
template <detail::AnyModel Model>
std::optional<NewHead> load_pretrained(Model& model, const std::string& path,
                                       const PretrainedOptions& options = {}) {
  static_assert(!std::is_const_v<Model>,
                "load_pretrained changes the model, so it must not be const");
  return detail::load_pretrained(detail::Fields::complete("load_pretrained", model), path, options);
}

/// What `save` would write, left on its device. Later training does not change it.
template <detail::AnyModel Model>
NamedTensors state(const Model& model) {
  return detail::state(detail::Fields::complete("state", model));
}

/// As `load`, from what `state` gave or from another model, but it takes the infinities that it is
/// given. A mismatch throws ShapeError.
template <detail::AnyModel Model, class Source>
void load_model(Model& model, const Source& source) {
  static_assert(!std::is_const_v<Model>, "load_model changes the model, so it must not be const");
  if constexpr (std::is_same_v<Source, NamedTensors>) {
    detail::load_model(detail::Fields::complete("load_model", model), source);
  } else {
    detail::load_model(detail::Fields::complete("load_model", model), state(source));
  }
}

}  // namespace ferry
FERRY_EXPORT_END
