#include "backends/gpu/conv/stray_nans.hpp"

#include <numeric>

#include "backends/gpu/language/warp.hpp"

namespace ferry::core::gpu {
namespace {

/// The tiled GEMM's rows may have margins, which the other's lack. Clears `exists` in those.
Value exact_row(const Gemm& gemm, Value row, Value& exists) {
  std::vector<int64_t> with_margins, without;
  for (size_t loop = 0; loop < gemm.unjoined_loops.size(); ++loop) {
    if (gemm.unjoined_loops[loop].role != Role::row) continue;
    with_margins.push_back(gemm.unjoined_loops[loop].size);
    without.push_back(gemm.exact->unjoined_loops[loop].size);
  }
  const Values indices = unravel(row, sizes(with_margins));
  Value own;
  for (size_t i = 0; i < indices.size(); ++i) {
    exists = exists & (indices[i] < size(without[i]));
    own = own * size(without[i]) + indices[i];
  }
  return own;
}

Value dot_product(const Gemm& gemm, Value batch, Value row, Value column) {
  const StageCode left(gemm.left, {}), right(gemm.right, {});
  const RoleIndex batches(gemm, Role::batch, 1), k_indices(gemm, Role::k, 1);
  const Position of_row =
      left.origin() + batches.travel(left, batch) + RoleIndex(gemm, Role::row, 1).travel(left, row);
  const Position of_column = right.origin() + batches.travel(right, batch) +
                             RoleIndex(gemm, Role::column, 1).travel(right, column);
  const Variable sum(convert(0, Type::f32));
  loop(0, k_indices.size(), 1, [&](Value k) {
    const Position pixel = of_row + k_indices.travel(left, k);
    const Value is_inside = left.is_inside(pixel, true);
    sum.set(fma(left.evaluate_or_zero(pixel, is_inside)[0],
                right.evaluate_or_zero(of_column + k_indices.travel(right, k), is_inside)[0],
                sum.get()));
  });
  return sum.get();
}

/// `place_of` gives the row and the column of the sum with that number.
Values mended(const Block& block, const Values& sums,
              const std::function<std::pair<Value, Value>(Value)>& place_of) {
  const Gemm& gemm = block.tiling.gemm;
  if (!gemm.exact) return sums;
  Values totals(sums.begin(), sums.begin() + std::min<size_t>(4, sums.size()));
  for (size_t i = 4; i < sums.size(); ++i) totals[i % 4] = totals[i % 4] + sums[i];
  const Variables results(sums);
  when(is_nan(std::accumulate(totals.begin() + 1, totals.end(), totals[0])), [&] {
    const int64_t columns = gemm.exact->size(Role::column);
    loop(0, sums.size(), 1, [&](Value i) {
      const std::pair<Value, Value> place = place_of(i);
      const Value column = place.second;
      Value exists = column < block.columns.size();
      const Value row = exact_row(gemm, place.first, exists);
      when(exists, [&] {
        const Value group = block.batch * (gemm.size(Role::column) / columns) + column / columns;
        const Value sum = dot_product(*gemm.exact, group, row, column % columns);
        Values all = results.get();
        for (size_t own = 0; own < all.size(); ++own) all[own] = select(i == own, sum, all[own]);
        results.set(all);
      });
    });
  });
  return results.get();
}

}  // namespace

Values without_stray_nans(const Block& block, const WarpShares& shares, const WarpSeat& seat,
                          const Values& sums) {
  return mended(block, sums, [&](Value i) {
    const Value lane = thread_index() % warp_threads;
    return std::pair(block.first_row + seat.first_row + lane / 4 + i % 4 / 2 * 8 +
                         i / (shares.columns / 2) * shares.strip_spacing,
                     block.first_column + seat.first_column + lane % 4 * 2 +
                         i % (shares.columns / 2) / 4 * 8 + i % 2);
  });
}

Values without_stray_nans(const Block& block, Value row, Value first_column, const Values& sums) {
  return mended(block, sums, [&](Value i) { return std::pair(row, first_column + i); });
}

}  // namespace ferry::core::gpu
