#pragma once

// Horizontal fusion, for a GPU. An optimiser's step does the same small thing to each of hundreds
// of tensors, and a kernel for each would cost more in launches than in work.

#include "compile/passes/group.hpp"
#include "device/backend.hpp"

namespace ferry::core {

/// `groups` are in the order in which they run, and so is the result. In it,
/// - the maximum of a concatenation of u8 vectors is one Reduction, with a load for each part;
/// - neighbouring elementwise groups that overwrite sources are one kernel, as the first's
/// `fused_groups`;
/// - so are the tiny elementwise groups that wait for no other.
std::vector<Group> fused_horizontally(std::vector<Group> groups, const GpuTarget& target);

}  // namespace ferry::core
