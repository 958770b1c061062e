#pragma once

#include "distributed/job.hpp"
#include "optim/unison.hpp"

namespace ferry {

/// Rank 0 of the job, as the one whose results every optimiser takes.
std::shared_ptr<const Leader> leader_of(std::shared_ptr<Job> job);

}  // namespace ferry
