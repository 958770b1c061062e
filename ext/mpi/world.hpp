#pragma once

#include "plugins/communicator.hpp"

namespace ferry::core::mpi {

/// MPI_COMM_WORLD. Starts MPI, unless the program has, and then finishes it too.
Communicator& join_world();

}  // namespace ferry::core::mpi
