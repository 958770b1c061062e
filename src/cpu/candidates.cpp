#include "cpu/cpu.hpp"

namespace ferry::core::cpu {

std::vector<Candidate> candidates(const Problem&) { return {reference_candidate()}; }

}  // namespace ferry::core::cpu
