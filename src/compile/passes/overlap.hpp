#pragma once

#include "compile/passes/group.hpp"

namespace ferry::core {

/// The same groups, with each collective's start right after the last group that it needs. A step
/// asks for its gradients to be exchanged once it has them all; this is what makes the first of
/// them travel while the backward pass goes on.
std::vector<Group> with_collectives_early(std::vector<Group> groups);

}  // namespace ferry::core
