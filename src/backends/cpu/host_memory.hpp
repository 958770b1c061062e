#pragma once

// Host memory outside the pool: files' contents, scratch space and the standard containers.

#include <cstddef>

namespace ferry::core::cpu {

/// As `operator new`, but a large block keeps to the process's limits, and may take the place of
/// the pool's cache. Throws OutOfMemoryError.
void* allocate_on_host(size_t bytes);

}  // namespace ferry::core::cpu
