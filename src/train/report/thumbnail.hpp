#pragma once

#include <string>

#include "ferry/tensor.hpp"

namespace ferry::runs {

/// A data: URL of a small PNG. `image` is [channels, height, width], from 0 to 1; one with other
/// values is stretched to that range. Unless it has three channels, it shows their mean.
std::string thumbnail_url(const Tensor& image);

}  // namespace ferry::runs
