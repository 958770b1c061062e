#pragma once

#include "device/candidate.hpp"

namespace ferry::core {

/// Solves a Scan: its body is fused and prepared once, and its kernels queued for each step.
Candidate scan_candidate(Backend& device);

}  // namespace ferry::core
