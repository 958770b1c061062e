#include "backends/gpu/conv/shared_taps.hpp"

namespace ferry::core::gpu {

std::optional<SharedTaps> SharedTaps::of(const Product& product, int depth) {
  const std::vector<Loop>& loops = product.unjoined_loops;
  // Of each role, the loops that are longer than one, the innermost first.
  std::vector<int> rows;
  std::vector<int> depths;
  for (auto loop = static_cast<int>(loops.size()); loop-- > 0;) {
    if (loops[loop].size > 1 && loops[loop].role == Role::row) rows.push_back(loop);
    if (loops[loop].size > 1 && loops[loop].role == Role::depth) depths.push_back(loop);
  }
  if (rows.empty() || depths.size() < 2) return {};
  const std::vector<int64_t>& steps = product.left.coordinates.back().steps;
  const SharedTaps taps{rows[0], loops[depths[1]].size, steps[depths[1]], loops[depths[0]].size};
  const int64_t width = loops[rows[0]].size;
  if (steps[rows[0]] != 1 || taps.step == 0 || steps[depths[0]] != 0 ||
      taps.channels % depth != 0 || 2 * taps.reach() > width ||
      product.loops[product.loops_of(Role::row).back()].size != width) {
    return {};
  }
  return taps;
}

Product SharedTaps::with_margins(Product product) const {
  const int joined_loop = product.loops_of(Role::row).back();
  Affine& position =
      product.store.forms.emplace_back(Affine{0, std::vector<int64_t>(product.loops.size())});
  position.steps[joined_loop] = 1;
  product.store.limits.push_back(product.loops[joined_loop].size);
  product.loops[joined_loop].size += reach();
  product.unjoined_loops[pixel_loop].size += reach();
  return product;
}

}  // namespace ferry::core::gpu
