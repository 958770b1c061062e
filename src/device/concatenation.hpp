#pragma once

#include "device/selector.hpp"

namespace ferry::core {

/// Solves a Concatenate on any device, as one of `source`'s elementwise kernels for each part.
/// `batched` solves up to `most_buffers` worth of parts in one kernel. If that is 0 it is not
/// called.
Candidate concatenation_candidate(
    const CandidateSource& source, size_t most_buffers,
    const std::function<Candidate(std::span<const Problem>)>& batched);

}  // namespace ferry::core
