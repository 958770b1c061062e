#pragma once

// A barrier among some of a grid's blocks, in two halves so that other work can go between. The
// target `has_cooperative_launch`, and the grid must fit on the GPU all at once.

#include "backends/gpu/language/kernel.hpp"

namespace ferry::core::gpu {

/// Adds one to an i32 in a buffer, once all that the block has written can be seen. For all its
/// threads.
void arrive_from_block(const Place& counter);
/// Until the counter has reached `arrivals`. For all the block's threads, which then see what
/// those blocks wrote.
void wait_for_blocks(const Place& counter, Value arrivals);

}  // namespace ferry::core::gpu
