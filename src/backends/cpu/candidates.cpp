#include "backends/cpu/cpu.hpp"
#include "backends/cpu/kernels/kernels.hpp"
#include "base/overloaded.hpp"

namespace ferry::core::cpu {
namespace {

Candidate candidate(const char* name, RunnablePtr (*kernel)(const Problem&), bool fuses) {
  const auto prepare = [kernel](const Problem& problem, const Demands&) -> Prepared {
    return kernel(problem);
  };
  return {name, prepare, fuses};
}

}  // namespace

std::vector<Candidate> candidates(const Problem& problem) {
  if (std::holds_alternative<Composite>(problem.root)) return {};
  return {std::visit(
      Overloaded{
          [](const Elementwise&) { return candidate("ferry:map", elementwise_kernel, true); },
          [](const Reduction&) { return candidate("ferry:reduce", reduction_kernel, true); },
          [](const Fold&) { return candidate("ferry:fold", fold_kernel, true); },
          [](const Indexing&) { return candidate("ferry:indexing", indexing_kernel, false); },
          [](const auto&) { return candidate("ferry:gemm", contraction_kernel, false); }},
      problem.root)};
}

}  // namespace ferry::core::cpu
