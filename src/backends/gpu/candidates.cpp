#include "backends/gpu/candidates.hpp"

#include <algorithm>

#include "backends/gpu/attention/flash_attention.hpp"
#include "backends/gpu/attention/spans.hpp"
#include "backends/gpu/elementwise/streaming.hpp"
#include "backends/gpu/gemm/blockwise.hpp"
#include "backends/gpu/gemm/choices.hpp"
#include "backends/gpu/indexing/indexing.hpp"
#include "backends/gpu/indexing/resampling.hpp"
#include "backends/gpu/reduce/fold.hpp"
#include "backends/gpu/reduce/row_wise.hpp"
#include "device/slice_update.hpp"
#include "ir/attention.hpp"
#include "ir/quantised.hpp"
#include "ir/resampling.hpp"

namespace ferry::core::gpu {
namespace {

struct CompositeKernel {
  std::string_view composite;
  const char* name;
  /// If no kernel does, the composite is decomposed. It must be cheap, as each call asks.
  bool (*takes)(const GpuTarget&, const Problem&);
  void (*add)(Assembly&, const Problem&);
};

bool takes_any(const GpuTarget& /*target*/, const Problem& /*problem*/) { return true; }

constexpr CompositeKernel composite_kernels[] = {
    {Attention::forward, "flash-attention", takes_attention, add_attention},
    {Attention::backward, "flash-attention", takes_attention, add_attention_gradients},
    {Attention::bias_backward, "flash-attention", takes_attention, add_attention_bias_gradient},
    {Attention::survey, "spans", takes_any, add_attention_spans},
    {BlockwiseProduct::name, "blockwise", takes_blockwise_product, add_blockwise_product},
    {Resampling::name, "resampling", takes_any, add_resampling}};

}  // namespace

std::vector<Candidate> candidates(GpuBackend& device, const Problem& problem, size_t most_methods) {
  if (std::holds_alternative<Elementwise>(problem.root))
    return {kernel_candidate(device, "elementwise", add_elementwise)};
  if (std::holds_alternative<Fold>(problem.root))
    return {kernel_candidate(device, "fold", add_fold)};
  if (std::holds_alternative<Indexing>(problem.root))
    return {kernel_candidate(device, "indexing", add_indexing)};
  if (std::holds_alternative<SliceUpdate>(problem.root))
    return {
        slice_update_candidate(device, kernel_candidate(device, "slice-update", add_slice_writer))};
  if (const auto* composite = std::get_if<Composite>(&problem.root)) {
    std::vector<Candidate> found;
    for (const CompositeKernel& kernel : composite_kernels) {
      if (kernel.composite == composite->name && kernel.takes(device.target(), problem))
        found.push_back(kernel_candidate(device, kernel.name, kernel.add));
    }
    return found;
  }
  if (problem.multiplies()) return gemm_candidates(device, problem, most_methods);
  const auto reduction = [&](const char* name, bool may_split) {
    return kernel_candidate(device, name, [may_split](Assembly& assembly, const Problem& given) {
      add_reduction(assembly, given, may_split);
    });
  };
  return {reduction("reduction-split", true), reduction("reduction", false)};
}

bool has_kernel_for(std::string_view composite) {
  return std::ranges::count(composite_kernels, composite, &CompositeKernel::composite) > 0;
}

Candidate row_candidate(GpuBackend& device, std::span<const Problem> chain) {
  const auto prepare = [&device, chain](const Problem& /*first*/,
                                        const Demands& demands) -> Prepared {
    return Assembly::of(device, chain, demands,
                        [&](Assembly& assembly) { add_rows(assembly, chain); });
  };
  return {"ferry:row-wise", prepare, true};
}

}  // namespace ferry::core::gpu
