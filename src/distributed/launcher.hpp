#pragma once

#include "plugins/communicator.hpp"

namespace ferry {

/// The ranks that a launcher has started with this one; null if it runs alone. Throws, with the
/// remedy, rather than let several processes each believe that they are alone.
core::Communicator* join_launched_ranks();

}  // namespace ferry
