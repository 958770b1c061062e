#pragma once

// Which values show that training has gone wrong.

#include "ferry/model.hpp"

namespace ferry {

enum class Soundness {
  anything,  ///< A plain tensor, which training does not write.
  no_nan,    ///< A State that may be a mask, or a best loss that starts at infinity.
  finite,    ///< A parameter, an optimiser's state or a running statistic.
};

Soundness soundness_of(const detail::Fields& model, const detail::Field& field);

/// A boolean for each element.
Tensor is_unsound(const Tensor& values, Soundness soundness);

constexpr const char* advice_on_skipped_updates =
    "Lower the learning rate, and look for a root, norm or logarithm of 0.";

}  // namespace ferry
