// A block owns some queries and walks through the keys, rescaling its sums whenever it meets a
// larger score. Where that would leave most of the GPU idle, as in decoding, the keys are split
// among blocks, and a second kernel merges what they found.

#include <numbers>

#include "backends/gpu/attention/warp_walk.hpp"
#include "backends/gpu/language/math.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int64_t most_splits = 32;

/// What each split has found: f32 [heads, splits, queries, ...].
class Partials {
 public:
  Partials(Assembly& assembly, const AttentionProblem& problem, int64_t splits)
      : outer_{problem.batch.elements(), splits, problem.queries},
        features_(problem.value_features),
        sums_(assembly.scratch(4 * outer_.elements() * features_)),
        statistics_(assembly.scratch(8 * outer_.elements())) {}

  HeadRows sums() const { return rows(sums_, features_); }
  HeadRows statistics() const { return rows(statistics_, 2); }

 private:
  HeadRows rows(const Region& region, int64_t features) const {
    return {region.buffer, {DType::f32, row_major_layout(joined(outer_, {features}))}};
  }

  Shape outer_;
  int64_t features_;
  Region sums_, statistics_;
};

void print_walk(const AttentionProblem& problem, const WalkShape& shape, int64_t splits,
                const std::optional<Partials>& partials) {
  WarpWalk walk(problem, shape, ScoreCode::Walk::forward);
  const Value tiles = narrow_size(ceil_div(problem.queries, shape.rows()));
  const Value parts = partials ? narrow_size(splits) : 1;
  const Values at = unravel(convert(block_index(), Type::i32), {1, tiles, parts});
  const Values batch = batch_indices(problem.batch, at[0]);
  // Under a causal mask the last queries have the most to do, and so go first.
  walk.start(batch, (tiles - 1 - at[1]) * shape.rows());
  const OnlineSoftmax softmax;
  const WeightedSums sums(walk.streamed[1]);
  walk.run(
      [&](const ScoreTile& tile, Value slot) {
        const Variables scores = walk.own[0].times(walk.streamed[0], slot);
        sums.scale(softmax.weigh(scores, walk.scores.score(scores, tile).factor));
        sums.add(times(scores.get(), walk.scores.gains(tile, scores.size())), slot);
      },
      at[2], parts);
  const LaneValues statistics = softmax.statistics();
  if (!partials)
    return ResultWriter(problem).write(batch, walk.first_own(), sums.get(), statistics);
  partials->sums().write_sums({at[0], at[2]}, walk.first_own(), sums.get());
  for (int half = 0; half < 2; ++half) {
    partials->statistics().write({at[0], at[2]}, walk.first_own() + lane_row(half), 0,
                                 statistics[half], lane_column() == 0);
  }
}

/// A thread takes one feature of one query.
void print_merge(const AttentionProblem& problem, int64_t splits, const Partials& partials,
                 Value item) {
  const Values at =
      unravel(convert(item, Type::i32), {1, narrow_size(problem.queries), problem.value_features});
  const HeadRows sums = partials.sums(), statistics = partials.statistics();
  const Value count = narrow_size(splits);
  const int together = Kernel::current().target().compiles_slowly ? 1 : 16;
  const Variables state({convert(-INFINITY, Type::f32), zero(), zero()});
  loop(0, count, together, [&](Value first) {
    LaneValues parts = {state.get()};
    for (int i = 0; i < together; ++i) {
      const Value exists = first + i < count;
      Values& part = parts.emplace_back(statistics.read({at[0], first + i}, at[1], 0, 2, exists));
      part[0] = select(part[1] == 0, -INFINITY, part[0]);
      part.push_back(sums.read({at[0], first + i}, at[1], at[2], 1, exists)[0]);
    }
    Values all = {parts[0][0], zero(), zero()};
    for (const Values& part : parts) all[0] = larger(all[0], part[0]);
    for (const Values& part : parts) {
      const Value share =
          exp2(select(part[0] == all[0], 0, part[0] - all[0]) * std::numbers::log2e);
      for (const int i : {1, 2}) all[i] = multiply_add(part[i], share, all[i]);
    }
    state.set(all);
  });
  const Values all = state.get(), batch = batch_indices(problem.batch, at[0]);
  const ResultWriter writer(problem);
  writer.result().write(batch, at[1], at[2], {normalised(problem, all[2], all[1], 1.0 / all[1])});
  writer.write_statistics(batch, at[1], {select(all[1] == 0, 0, all[0]), all[1]}, at[2] == 0);
}

}  // namespace

void add_warp_forward(Assembly& assembly, const AttentionProblem& problem) {
  const WalkShape shape =
      WalkShape::of(assembly.target(), problem, ScoreCode::Walk::forward, assembly.specialises())
          .value();
  const int64_t blocks = problem.batch.elements() * ceil_div(problem.queries, shape.rows());
  const int64_t steps = ceil_div(problem.keys, shape.step);
  const int64_t places = int64_t{assembly.target().multiprocessors} * (shape.warps == 1 ? 4 : 2);
  const int64_t splits =
      steps < 8 ? 1 : std::clamp<int64_t>(places / blocks, 1, std::min(steps, most_splits));
  std::optional<Partials> partials;
  if (splits > 1) partials.emplace(assembly, problem, splits);
  assembly.add_kernel("attention", blocks * splits, shape.threads(),
                      [&] { print_walk(problem, shape, splits, partials); });
  if (!partials) return;
  assembly.add_kernel_over("attention_merge",
                           problem.batch.elements() * problem.queries * problem.value_features,
                           [&](Value item) { print_merge(problem, splits, *partials, item); });
}

}  // namespace ferry::core::gpu
