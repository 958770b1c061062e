#pragma once

#include "ferry/dataset.hpp"

namespace ferry {

using detail::DatasetInternals;

struct detail::DatasetInternals {
  static const detail::Samples& samples(const Dataset& data) { return *data.samples_; }
  static Dataset make(detail::Samples samples, std::vector<std::string> classes) {
    return {std::move(samples), std::move(classes)};
  }
};

/// Throws unless the dataset has that sample.
void check_index(const char* caller, const Dataset& data, int64_t index);
/// Throws unless two samples of these shapes can be in one batch.
void check_same_shape(const Shape& first, const Shape& other);

/// The next of the CPU's random numbers.
uint64_t random_key();
/// The order follows from the key alone.
void shuffle(std::vector<int64_t>& order, uint64_t key);

}  // namespace ferry
