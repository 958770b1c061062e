#pragma once

#include "ferry/saving.hpp"

namespace ferry {

/// What `load` does once it has read `values` from the file at `path`.
void load_values(const detail::Fields& fields, NamedTensors values, const std::string& path);

}  // namespace ferry
