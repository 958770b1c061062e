#pragma once

#include <functional>

#include "ferry/model.hpp"

namespace ferry::detail {

using FieldConversion = std::function<Tensor(const Field&, const Tensor&)>;

/// Gives the model new cells and switches. A tied cell is converted once, under its first path.
void convert_fields(const Fields& fields, const FieldConversion& convert);

}  // namespace ferry::detail
