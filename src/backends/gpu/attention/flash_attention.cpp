#include "backends/gpu/attention/flash_attention.hpp"

#include "backends/gpu/attention/hopper_walk.hpp"
#include "backends/gpu/attention/warp_walk.hpp"

namespace ferry::core::gpu {

bool takes_attention(const GpuTarget& target, const Problem& given) {
  const AttentionProblem problem(given);
  return compute_type(problem.dtype) == DType::f32 &&
         std::max(problem.features, problem.value_features) <= Attention::most_features &&
         WalkShape::of(target, problem, ScoreCode::Walk::backward_over_keys, false);
}

void add_attention(Assembly& assembly, const Problem& given) {
  const AttentionProblem problem(given);
  const bool is_for_hopper = suits_hopper_forward(assembly, problem);
  (is_for_hopper ? add_hopper_forward : add_warp_forward)(assembly, problem);
}

void add_attention_gradients(Assembly& assembly, const Problem& given) {
  const AttentionProblem problem(given);
  const bool is_for_hopper =
      !assembly.is_deterministic() && suits_hopper_backward(assembly, problem);
  (is_for_hopper ? add_hopper_backward : add_warp_backward)(assembly, problem);
}

void add_attention_bias_gradient(Assembly& assembly, const Problem& problem) {
  add_bias_gradient(assembly, AttentionProblem(problem));
}

}  // namespace ferry::core::gpu
