#pragma once

#include "device/selector.hpp"

namespace ferry::core {

/// Parts with more buffers than this in one kernel would take long to compile, and save little.
constexpr size_t most_batched_buffers = 32;

/// Solves a Concatenate on any device, as one of `source`'s elementwise kernels for each part.
/// `batched` solves up to `most_buffers` worth of parts in one kernel. If that is 0 it is not
/// called.
Candidate concatenation_candidate(
    const CandidateSource& source, size_t most_buffers,
    const std::function<Candidate(std::span<const Problem>)>& batched);

}  // namespace ferry::core
