#pragma once

#include "compile/passes/group.hpp"
#include "device/target.hpp"

namespace ferry::core {

/// Has each kernel whose result only a concatenation reads write straight into its slice of that,
/// through the concatenation's epilogue. The groups are in order. `target` is null for the CPU.
std::vector<Group> with_parts_in_place(std::vector<Group> groups, const Graph& graph,
                                       Recipes& recipes, const GpuTarget* target);

}  // namespace ferry::core
