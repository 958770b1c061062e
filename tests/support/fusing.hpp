#pragma once

#include "compile/structure.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry::testing {

inline constexpr int64_t gpu_memory_bytes = int64_t{8} << 30;

/// The kernels that a plan would have for the cells that `f` sets and for its result, if that holds
/// a value. `f` makes its inputs with the trace. `target` is null for the CPU.
inline std::vector<core::Group> groups_of(const std::function<Tensor(Trace&)>& f,
                                          const core::GpuTarget* target = nullptr) {
  Trace trace;
  const Tensor result = f(trace);
  const core::Graph graph = trace.finish().value();
  return core::Structure(graph, {}, target, gpu_memory_bytes, core::Structure::Sizes::traced)
      .groups();
}

inline const core::GpuTarget hopper = core::cuda_target(90, true);

}  // namespace ferry::testing
