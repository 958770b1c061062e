#pragma once

// The gradient of a loop's weights is a sum over the steps of small products. One large product of
// the stacked factors, after the loop, gives the same far sooner. Likewise a bias's gradient is
// summed over the batch only once.

#include <functional>
#include <span>

#include "ferry/tensor.hpp"
#include "ir/graph.hpp"

namespace ferry {

/// What a loop has to keep for its sums: the nodes that it adds up as it goes, in their compute
/// type, and those that it stacks.
struct StepSumNeeds {
  std::vector<int> added;
  std::vector<core::GraphOutput> stacked;
};

/// From those, the sum of a node over all steps, in its compute type.
using StepSum =
    std::function<Tensor(std::span<const Tensor> added, std::span<const Tensor> stacked)>;

/// Adds to the `needs` what they lack.
StepSum step_sum(const core::Graph& body, int node, StepSumNeeds& needs);

}  // namespace ferry
