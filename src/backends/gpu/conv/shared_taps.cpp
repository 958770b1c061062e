#include "backends/gpu/conv/shared_taps.hpp"

#include "base/arithmetic.hpp"

namespace ferry::core::gpu {

std::optional<SharedTaps> SharedTaps::of(const Gemm& gemm, int k) {
  const std::vector<Loop>& loops = gemm.unjoined_loops;
  // Of each role, the loops that are longer than one, the innermost first.
  std::vector<int> rows;
  std::vector<int> k_indices;
  for (auto loop = static_cast<int>(loops.size()); loop-- > 0;) {
    if (loops[loop].size > 1 && loops[loop].role == Role::row) rows.push_back(loop);
    if (loops[loop].size > 1 && loops[loop].role == Role::k) k_indices.push_back(loop);
  }
  if (rows.empty() || k_indices.size() < 2) return {};
  const std::vector<int64_t>& steps = gemm.left.coordinates.back().steps;
  const SharedTaps taps{rows[0], loops[k_indices[1]].size, steps[k_indices[1]],
                        round_up(loops[k_indices[0]].size, k)};
  const int64_t width = loops[rows[0]].size;
  if (steps[rows[0]] != 1 || taps.step == 0 || steps[k_indices[0]] != 0 ||
      2 * taps.reach() > width || gemm.loops[gemm.loops_of(Role::row).back()].size != width) {
    return {};
  }
  return taps;
}

Gemm SharedTaps::with_margins(Gemm gemm) const {
  const int joined_loop = gemm.loops_of(Role::row).back();
  Affine& position =
      gemm.epilogue.forms.emplace_back(Affine{0, std::vector<int64_t>(gemm.loops.size())});
  position.steps[joined_loop] = 1;
  gemm.epilogue.limits.push_back(gemm.loops[joined_loop].size);
  gemm.loops[joined_loop].size += reach();
  gemm.unjoined_loops[pixel_loop].size += reach();
  return gemm;
}

}  // namespace ferry::core::gpu
