#pragma once

// The CPU's kernel for each kind of fusion root but products. None of them needs a workspace, and
// no result depends on the number of threads.

#include "device/candidate.hpp"

namespace ferry::core::cpu {

RunnablePtr elementwise_kernel(const Problem& problem);
RunnablePtr reduction_kernel(const Problem& problem);
RunnablePtr fold_kernel(const Problem& problem);
RunnablePtr indexing_kernel(const Problem& problem);

}  // namespace ferry::core::cpu
