#pragma once

// Pixels run from 0 to 255 or from 0 to 1, and only u8 says which.

#include "ferry/data_files.hpp"

namespace ferry {

/// Are they all whole numbers from 0 to 255, and not all 0 or 1?
bool looks_like_bytes(const Tensor& values);

/// Are they all 0 or 1, and not all 0?
bool looks_binary(const Tensor& values);

/// For Preprocessing::value_range, of those that are finite.
std::vector<double> range_of(const Tensor& values);

/// What to divide each of the `samples` by, 255 or 1, going by that sample alone. They may be on
/// any device. Throws if bytes cannot be brought to the training set's scale.
std::vector<float> whites_of(const std::string& source, const Tensor& samples,
                             const Preprocessing& preprocessing);

/// For images of bytes, if the training images were not. Throws if those are known to have been on
/// another scale than 0 to 1, and warns if that is not on record.
void warn_of_scaled_bytes(const Preprocessing& preprocessing);

}  // namespace ferry
