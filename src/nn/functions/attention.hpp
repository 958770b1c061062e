#pragma once

#include <optional>

#include "ferry/attention.hpp"

namespace ferry {

/// `dot_product_attention`. `packed` holds nothing, or the tensor that q, k and v are thirds of.
/// The scores' scale is 1 / sqrt(features) unless one is given.
OutputAndWeights attend_to(const Tensor& q, const Tensor& k, const Tensor& v,
                           const AttentionOptions& options, const Tensor& packed,
                           std::optional<double> scale = {});

/// Throws unless it is boolean.
void check_mask(const Tensor& mask);

}  // namespace ferry
