#pragma once

// Pixels run from 0 to 255 or from 0 to 1, and only u8 says which.

#include "ferry/data_files.hpp"

namespace ferry {

/// Are they all whole numbers from 0 to 255, and not all 0 or 1?
bool looks_like_bytes(const Tensor& values);

/// What to divide inputs by, 255 or 1, going by some of their `values` on any device. It warns if
/// they seem to be on another scale than the training set was.
float white_in(const std::string& source, const Tensor& values, const Preprocessing& preprocessing);

/// For images of bytes, if the training images were not. Their range is not on record.
void warn_of_scaled_bytes(const Preprocessing& preprocessing);

}  // namespace ferry
