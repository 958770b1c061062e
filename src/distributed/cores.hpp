#pragma once

#include "plugins/communicator.hpp"

namespace ferry {

/// Gives this thread's work its share of the cores that the machine's ranks may run on, unless
/// OMP_NUM_THREADS is set. Returns the share. All the ranks call it together.
int take_share_of_cores(core::Communicator& ranks);

}  // namespace ferry
