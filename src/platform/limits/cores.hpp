#pragma once

namespace ferry::core {

/// How many cores OpenMP counted when it was loaded, which is also its default number of threads.
int cores_known_to_openmp();

/// The container's CPU quota in cores, rounded up. More threads would only use it up sooner, and
/// then all be stopped for the rest of each period. INT_MAX if there is none.
int cores_in_quota();

/// How many threads can work at once.
int usable_cores();

}  // namespace ferry::core
