#pragma once

#include <utility>
#include <vector>

#include "ferry/layers.hpp"

namespace ferry {

/// With their paths. Only functions that were given a model to change may write through them.
template <class Layer>
std::vector<std::pair<std::string, Layer*>> layers_of(const detail::Fields& fields) {
  std::vector<std::pair<std::string, Layer*>> found;
  for (const Module& module : fields.modules()) {
    if (module.is<Layer>())
      found.emplace_back(module.path, const_cast<Layer*>(&module.as<Layer>()));
  }
  return found;
}

/// Is `name` the path, or its last parts?
inline bool is_named(const std::string& path, const std::string& name) {
  return path == name || path.ends_with("." + name);
}

}  // namespace ferry
