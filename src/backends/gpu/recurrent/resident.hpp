#pragma once

// All the steps of a recurrence in one persistent kernel. States stay in registers and weights on
// the chip. Before each product, the blocks that have the same samples exchange their units.

#include "device/candidate.hpp"

namespace ferry::core::gpu {

/// For a Scan. It refuses one that is no `Recurrence`, or whose weights do not fit.
Candidate resident_scan_candidate(GpuBackend& device);

}  // namespace ferry::core::gpu
