#pragma once

// Kernels whose blocks are shared out among many tensors, as in a multi-tensor apply.

#include "device/selector.hpp"

namespace ferry::core::gpu {

/// Solves independent elementwise problems in one kernel. It takes all their buffers, one problem's
/// after the other's. `batch` must outlive it.
Candidate batch_candidate(GpuBackend& device, std::span<const Problem> batch);

/// Solves a Reduction with several prologues, all vectors of u8: the maximum of them all. Each
/// block leaves its own, and `source` reduces those.
Candidate joint_maximum_candidate(GpuBackend& device, const CandidateSource& source);

}  // namespace ferry::core::gpu
