#pragma once

#include <functional>

#include "../output.hpp"
#include "ferry/device.hpp"
#include "ferry/dtype.hpp"

namespace ferry::cli {

/// Times each kernel of a compiled step whose products are in `dtype`, and sets it beside its
/// floor. Prints a table to stderr, the largest gap first, and returns the same as JSON.
Json profile_of(const std::function<void()>& step, const Device& device, DType dtype);

}  // namespace ferry::cli
