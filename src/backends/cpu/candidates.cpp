#include <algorithm>

#include "backends/cpu/attention/attention.hpp"
#include "backends/cpu/cpu.hpp"
#include "backends/cpu/gemm/products.hpp"
#include "backends/cpu/kernels/kernels.hpp"
#include "base/overloaded.hpp"
#include "ir/attention.hpp"
#include "ir/quantised.hpp"

namespace ferry::core::cpu {
namespace {

Candidate candidate(const char* name, RunnablePtr (*kernel)(const Problem&), bool fuses) {
  const auto prepare = [kernel](const Problem& problem, const Demands&) -> Prepared {
    return kernel(problem);
  };
  return {name, prepare, fuses};
}

struct CompositeKernel {
  std::string_view composite;
  RunnablePtr (*kernel)(const Problem&);
};

constexpr CompositeKernel composite_kernels[] = {
    {Attention::forward, attention_kernel},
    {Attention::backward, attention_gradient_kernel},
    {Attention::bias_backward, attention_bias_gradient_kernel},
    {Attention::survey, attention_spans_kernel}};

const CompositeKernel* kernel_for(std::string_view composite) {
  return std::ranges::find(composite_kernels, composite, &CompositeKernel::composite);
}

}  // namespace

bool has_kernel_for(std::string_view composite) {
  return is_quantised_product(composite) || kernel_for(composite) != std::end(composite_kernels);
}

std::vector<Candidate> candidates(const Problem& problem) {
  if (const auto* composite = std::get_if<Composite>(&problem.root)) {
    if (is_quantised_product(composite->name)) return {product_candidate()};
    // They all work in f32.
    if (!has_kernel_for(composite->name) || problem.prologues[0].expr.dtype() == DType::f64)
      return {};
    return {candidate("ferry:flash-attention", kernel_for(composite->name)->kernel, true)};
  }
  return {std::visit(
      Overloaded{
          [](const Elementwise&) { return candidate("ferry:map", elementwise_kernel, true); },
          [](const Reduction&) { return candidate("ferry:reduce", reduction_kernel, true); },
          [](const Fold&) { return candidate("ferry:fold", fold_kernel, true); },
          [](const Indexing&) { return candidate("ferry:indexing", indexing_kernel, false); },
          [](const auto&) { return product_candidate(); }},
      problem.root)};
}

}  // namespace ferry::core::cpu
