#include "backends/gpu/attention/matrix_exchange.hpp"

#include <algorithm>

#include "backends/gpu/attention/head_rows.hpp"
#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/lists.hpp"

namespace ferry::core::gpu {
namespace {

// The padding puts the rows that lanes touch together in different banks.
constexpr int sums_pitch = 4 * (MatrixExchange::patch_columns + 8);
constexpr int pitch_for(int weights) { return 2 * weights + 16; }

}  // namespace

int MatrixExchange::bytes(int step) { return slab * std::max(sums_pitch, pitch_for(step)); }

MatrixExchange::MatrixExchange(int step)
    : weights_pitch_(pitch_for(step)),
      memory_(Kernel::current().allocate_shared(Kernel::current().options().block_threads /
                                                warp_threads * bytes(step))),
      start_(thread_index() / warp_threads * bytes(step)) {}

// Each use starts with a barrier, since other lanes may still be reading what the last one left.

Factor MatrixExchange::as_left(const Values& weights, DType dtype) const {
  const Value own = start_ + lane_row(0) * weights_pitch_ + lane_column() * 2;
  warp_barrier();
  for (size_t i = 0; i < weights.size(); i += 2) {
    store({memory_, own + (8 * half_of(i) * weights_pitch_ + 2 * column_of(i)), 1},
          packed({weights[i], weights[i + 1]}, dtype));
  }
  warp_barrier();
  return {memory_, start_, weights_pitch_, true};
}

void MatrixExchange::scale(const MatrixSums& sums, const Values& factors) const {
  warp_barrier();
  // The four lanes of a row write four columns each.
  for (int half = 0; half < 2; ++half) {
    store({memory_, start_ + lane_row(half) * sums_pitch + lane_column() * 8, 1},
          Values(4, factors[half]));
  }
  warp_barrier();
  sums.scale({memory_, start_, 1}, sums_pitch);
}

Values MatrixExchange::in_lanes(const MatrixSums& sums) const {
  const Value own = start_ + lane_row(0) * sums_pitch + lane_column() * 4;
  Values all;
  for (int left = 0; left < sums.columns(); left += patch_columns) {
    const int columns = std::min(patch_columns, sums.columns() - left);
    warp_barrier();
    sums.store(0, left, columns, {memory_, start_, 1}, sums_pitch);
    warp_barrier();
    for (int i = 0; i < columns / 2; i += 2) {
      const Place pair{memory_, own + (8 * half_of(i) * sums_pitch + 4 * column_of(i)), 1};
      extend(all, load(pair, Type::f32, 2));
    }
  }
  return all;
}

}  // namespace ferry::core::gpu
