#pragma once

#include "tensor/jit/trace.hpp"

namespace ferry {

/// Runs a traced graph on its sources, and gives the outputs that set no cell. All the cells are
/// read at one moment. `layers` is for a profile.
std::vector<Tensor> run_traced(core::PlanCache& plans, const core::PlanCache::Call& call,
                               std::span<const Trace::Source> sources,
                               std::span<const std::string> layers = {});

}  // namespace ferry
