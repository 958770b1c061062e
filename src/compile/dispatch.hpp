#pragma once

// Where a problem meets a device's candidates.

#include "device/selector.hpp"

namespace ferry::core {

/// The extensions' candidates for the device, and ferry's own.
CandidateSource candidates_on(Backend& device);

/// Those that may run without a trial. A GPU has only ferry's own, because its vendor's libraries
/// take long to load, and long again over each new shape. So has the CPU where its own do as well.
CandidateSource untried_candidates_on(Backend& device);

/// Has the device a candidate for it?
bool claims(Backend& device, const Composite& composite, std::span<const Operand> inputs);
/// If not, it claims none of that name. This is much quicker to ask.
bool has_kernel_for(const Backend& device, std::string_view composite);

/// Also those of ferry's own that are too unlikely to be worth compiling.
std::vector<Candidate> every_candidate(Backend& device, const Problem& problem);

/// A runnable for each of a plan's steps, tuned where that pays. A step is one problem, or on a GPU
/// a reduction and what is fused with it row-wise. A GPU's are compiled side by side. `order` has
/// their numbers as the plan runs them.
std::vector<RunnablePtr> prepare_all(Backend& device,
                                     const std::vector<std::vector<Problem>>& steps,
                                     std::span<const size_t> order, const Demands& demands);

/// About the least time that the problem can take, which says how soon tuning it could pay.
double least_seconds(const Backend& device, const Problem& problem);

/// Runs one primitive now, and tunes it once it has come often enough.
/// `buffers` holds the inputs' and then the result's.
void run_primitive(Backend& device, const Primitive& primitive, std::span<const Operand> inputs,
                   const Operand& result, std::span<const Buffer> buffers, const Demands& demands);

}  // namespace ferry::core
