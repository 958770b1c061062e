#pragma once

#include <vector>

#include "device/candidate.hpp"

namespace ferry::core::cpu {

Backend& backend();

/// A device in host memory that solves everything with the f64 reference, for checking others.
Backend& reference_backend();

/// ferry's own kernels for the CPU. The last one takes any problem.
std::vector<Candidate> candidates(const Problem& problem);
bool has_kernel_for(std::string_view composite);
/// Is it a product that ferry's own kernel is likely to do as fast as any library's?
bool suits_own_kernel(const Problem& problem);

/// The only candidate of `reference_backend`.
Candidate reference_candidate();

}  // namespace ferry::core::cpu
