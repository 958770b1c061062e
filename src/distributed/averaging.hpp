#pragma once

#include "distributed/job.hpp"
#include "optim/optimiser_data.hpp"

namespace ferry {

/// Replaces the gradients with their weighted mean over the ranks. The update is then wanted only
/// if every rank wants it.
void average_over_ranks(Job& job, Proposal& proposal);

}  // namespace ferry
