#pragma once

#include <vector>

#include "device/candidate.hpp"

namespace ferry::core {

/// Lists the candidates for a problem, the likeliest to be fastest first.
using CandidateSource = std::function<std::vector<Candidate>(const Problem&)>;

/// What a candidate that fuses nothing is given: the fusion root, between plain buffers.
Problem root_alone(const Problem& problem);

/// Prepares one candidate, adding kernels from `source` for the parts that it cannot fuse.
Prepared prepare_candidate(const Candidate& candidate, const Problem& problem,
                           const Demands& demands, const CandidateSource& source);

/// The first candidate that takes the problem. Throws, with each one's reason, if none does.
RunnablePtr select(const Problem& problem, const Demands& demands, const CandidateSource& source);

}  // namespace ferry::core
