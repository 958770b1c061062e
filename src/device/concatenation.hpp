#pragma once

#include "device/selector.hpp"

namespace ferry::core {

/// Solves a Concatenate on any device, as one of `source`'s elementwise kernels for each part.
Candidate concatenation_candidate(const CandidateSource& source);

}  // namespace ferry::core
