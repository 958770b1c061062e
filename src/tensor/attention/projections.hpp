#pragma once

// What attention makes of the layers before it, in a trace.

#include "tensor/attention/attention.hpp"

namespace ferry {

/// Those of q, k and v that dense layers make from one input become slices of one product.
AttentionCall with_joined_projections(AttentionCall call);

/// The dense tensor of which q, k and v are three views that fill it, so that their gradients can
/// be written straight into its own. It holds nothing if there is none.
Tensor tensor_cut_in_three(const AttentionCall& call);

}  // namespace ferry
