#pragma once

// OpenMP's threads spin while they wait for each other. That is the fastest way on idle cores. On
// shared ones a thread spins away its time slice while the one that it waits for has no core.

namespace ferry::core {

/// For a thread that is about to use its team. Now and then it looks at how long the team has
/// waited for cores, and has waiting threads sleep for as long as that is long. The number of
/// threads stays the same, and so do the results. OMP_WAIT_POLICY turns this off.
void adapt_to_crowding(int threads);

/// Do waiting threads sleep at once, for now?
bool is_crowded();

}  // namespace ferry::core
