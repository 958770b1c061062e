#pragma once

// Each holds for the whole process, and any thread may change it at any time.

#include <cstdint>
#include <functional>
#include <string>

#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Lets f32 convolutions and matrix products round their factors to TF32 (10 bits of mantissa)
/// where that is faster. Off at first.
void set_allow_tf32(bool allow);
/// Keeps to kernels that give the same bits on every run. Off at first.
void set_deterministic(bool deterministic);
/// Keeps to algorithms that need at most this much temporary memory. There is always one that
/// needs none. It is 1 GiB at first.
void set_workspace_limit(int64_t bytes);

/// Has the first operation that gives NaN throw, with its name and its layer's. Every result is
/// then read, and compiled functions run eagerly, so it is slow. Off at first, unless
/// FERRY_FIND_NAN is 1.
void set_find_nan(bool find);

/// How many threads a CPU kernel or a loader uses, up to 4096. With 0, as at first, it is OpenMP's
/// number, within a container's CPU quota. The program's own use of OpenMP is not affected.
void set_threads(int count);
/// Where tuning results and compiled kernels are kept between runs, ahead of FERRY_CACHE_DIR.
/// An empty name undoes it.
void set_cache_folder(const std::string& folder);
/// Gives each warning to `handler`, once, in place of printing it; FERRY_QUIET still silences them.
/// It is called from any thread, one call at a time, and must neither throw nor use ferry. An empty
/// one undoes it.
void set_warning_handler(std::function<void(const std::string& warning)> handler);

}  // namespace ferry
FERRY_EXPORT_END
