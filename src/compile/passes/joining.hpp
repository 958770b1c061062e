#pragma once

// Products that share an input become one, with their weights side by side. That saves launches,
// fills the GPU better, and reads the input once. It comes after fusion and keeps every epilogue.

#include "compile/passes/group.hpp"

namespace ferry::core {

/// `groups` are in the order in which they run, the loop-invariant ones first, and so is the
/// result. The graph's sizes must be fixed. Joined weights are a second copy as a rule, so they may
/// take only a small share of the device's `memory_bytes`.
std::vector<Group> with_products_joined(std::vector<Group> groups, const Graph& graph,
                                        int64_t memory_bytes);

}  // namespace ferry::core
