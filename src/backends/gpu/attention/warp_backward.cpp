// Each kernel makes the weights again, and owns the sums that it writes, so all are deterministic.

#include "backends/gpu/attention/warp_walk.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

using Input = Attention::Input;
using Walk = ScoreCode::Walk;

WalkShape shape_for(const Assembly& assembly, const AttentionProblem& problem, Walk walk) {
  return WalkShape::of(assembly.target(), problem, walk, assembly.specialises()).value();
}

Value first_query_of(const AttentionProblem& problem, Value head) {
  return head * tile_count(QueryTable::padded_queries(problem));
}

/// For a warp whose rows are the queries from `first` on. They are read at once.
QueryFields fields_of_rows(const Region& table, Value first, size_t sums) {
  LaneValues all(QueryTable::fields);
  for (const auto field : {QueryTable::largest, QueryTable::log_total, QueryTable::delta}) {
    const auto read = [&](int half) {
      return load(QueryTable::place(table, first + lane_row(half), field), Type::f32, 1)[0];
    };
    const Value both[] = {read(0), read(1)};
    for (size_t i = 0; i < sums; ++i) all[field].push_back(both[half_of(i)]);
  }
  return [all](QueryTable::Field field) { return all[field]; };
}

/// One tile of the backward pass.
class Step {
 public:
  Step(const WarpWalk& walk, const ScoreTile& tile, Value slot, const QueryFields& fields)
      : walk_(walk), slot_(slot), fields_(fields) {
    const Variables scores = walk.own[0].times(walk.streamed[0], slot);
    const auto [factor, slopes] = walk.scores.score(scores, tile);
    restore_weights(scores, factor, fields, true);
    weights_ = scores.get();
    slopes_ = slopes;
    gains_ = walk.scores.gains(tile, weights_.size());
  }

  Values weights() const { return times(weights_, gains_); }
  Values of_scores(const std::optional<DeltaCheck>& check = {}) const {
    const Values differences =
        differences_of(walk_.own[1].times(walk_.streamed[1], slot_).get(), gains_, fields_);
    if (check) check->add(weights_, differences);
    return times(differences, weights_);
  }
  Values of_products(const std::optional<DeltaCheck>& check = {}) const {
    return times(of_scores(check), slopes_);
  }

 private:
  const WarpWalk& walk_;
  Value slot_;
  QueryFields fields_;
  Values weights_, slopes_, gains_;
};

void write_gradient(const AttentionProblem& problem, Input input, const WarpWalk& walk,
                    const Values& batch, Values sums) {
  if (input != Input::v) sums = times(sums, Values(sums.size(), walk.scores.gradient_factor()));
  HeadRows::of_part(problem, input).write_sums(batch, walk.first_own(), sums);
}

/// For halves it also mends the table's deltas, and walks again if they were too far out.
Values sum_over_keys(const AttentionProblem& problem, const WalkShape& shape, WarpWalk& walk,
                     const Region& table, Value first_query) {
  const Variables result = new_sums(walk.streamed[0].features());
  const bool checks = is_half(problem.dtype);
  const Region is_wanted = Kernel::current().allocate_shared(4);
  if (checks) store({is_wanted, 0, 4}, {0}, thread_index() == 0);
  const Variable goes(1);
  loop(0, checks ? 2 : 1, 1, [&](Value round) {
    when(checks ? goes.get() != 0 : Value(true), [&] {
      const QueryFields fields = fields_of_rows(table, first_query, shape.step / 2);
      std::optional<DeltaCheck> check;
      if (checks) check.emplace();
      const WeightedSums sums(walk.streamed[0]);
      walk.run([&](const ScoreTile& tile, Value slot) {
        sums.add(Step(walk, tile, slot, fields).of_products(check), slot);
      });
      result.set(sums.get());
      if (!checks) return;
      const Values errors = check->errors(), all = fields(QueryTable::delta),
                   deltas = {all[0], all[2]};
      store({is_wanted, 0, 4}, {1}, check->matters(errors, deltas) & (round == 0));
      for (int half = 0; half < 2; ++half) {
        const Value query = walk.first_own() + lane_row(half);
        store(QueryTable::place(table, first_query + lane_row(half), QueryTable::delta),
              {deltas[half] + errors[half]},
              (lane_column() == 0) & (query < narrow_size(problem.queries)));
      }
      barrier();
      goes.set(load({is_wanted, 0, 4}, Type::i32, 1)[0]);
    });
  });
  return result.get();
}

void add_query_gradient(Assembly& assembly, const AttentionProblem& problem, const Region& table) {
  const WalkShape shape = shape_for(assembly, problem, Walk::backward_over_keys);
  const int64_t tiles = ceil_div(problem.queries, shape.rows());
  assembly.add_kernel(
      "attention_query_gradient", problem.batch.elements() * tiles, shape.threads(), [&] {
        WarpWalk walk(problem, shape, Walk::backward_over_keys);
        const Value count = narrow_size(tiles);
        const Values at = unravel(convert(block_index(), Type::i32), {1, count});
        const Values batch = batch_indices(problem.batch, at[0]);
        walk.start(batch, (count - 1 - at[1]) * shape.rows());
        const Values sums = sum_over_keys(problem, shape, walk, table,
                                          first_query_of(problem, at[0]) + walk.first_own());
        write_gradient(problem, Input::q, walk, batch, sums);
      });
}

void add_key_gradients(Assembly& assembly, const AttentionProblem& problem, const Region& table,
                       bool of_k, bool of_v) {
  const WalkShape shape = shape_for(assembly, problem, Walk::backward_over_queries);
  const int64_t tiles = ceil_div(problem.keys, shape.rows());
  assembly.add_kernel(
      "attention_key_gradients", problem.batch.elements() * tiles, shape.threads(), [&] {
        WarpWalk walk(problem, shape, Walk::backward_over_queries);
        const Values at = unravel(convert(block_index(), Type::i32), {1, narrow_size(tiles)});
        const Values batch = batch_indices(problem.batch, at[0]);
        walk.start(batch, at[1] * shape.rows());
        const Value first_query = first_query_of(problem, at[0]);
        std::optional<WeightedSums> k_sums, v_sums;
        if (of_k) k_sums.emplace(walk.streamed[0]);
        if (of_v) v_sums.emplace(walk.streamed[1]);
        walk.run([&](const ScoreTile& tile, Value slot) {
          const Step step(walk, tile, slot,
                          fields_of_columns(table, first_query + tile.first_other, shape.step / 2));
          if (of_v) v_sums->add(step.weights(), slot);
          if (of_k) k_sums->add(step.of_products(), slot);
        });
        if (of_k) write_gradient(problem, Input::k, walk, batch, k_sums->get());
        if (of_v) write_gradient(problem, Input::v, walk, batch, v_sums->get());
      });
}

/// A block owns one tile of the part, and visits its share of the tiles that add up to that.
void print_bias_gradient(const AttentionProblem& problem, const WalkShape& shape,
                         const Region& table) {
  WarpWalk walk(problem, shape, Walk::backward_over_keys);
  const Shape& part = problem.parts()[0].shape();
  const int axes = problem.batch.rank();
  const int64_t rows = part[axes + 1], columns = part[axes + 2];
  // Beside the batch's axes are the tiles of queries and of keys.
  const Shape own = joined(subshape(part, 0, axes + 1),
                           {ceil_div(rows, shape.rows()), ceil_div(columns, shape.step)});
  Shape shared =
      joined(problem.batch, {ceil_div(problem.queries, rows), ceil_div(problem.keys, columns)});
  for (int axis = 0; axis < axes; ++axis) shared[axis] /= part[axis + 1];
  const Values at = batch_indices(own, convert(block_index(), Type::i32));
  const Value first_row = at[axes + 1] * shape.rows(), first_column = at[axes + 2] * shape.step;
  const Variables sums = new_sums(shape.step);
  loop(at[0], narrow_size(shared.elements()), narrow_size(part[0]), [&](Value number) {
    const Values further = batch_indices(shared, number);
    Values batch;
    Value head = 0;
    for (int axis = 0; axis < axes; ++axis) {
      batch.push_back(at[axis + 1] + further[axis]);
      head = head * narrow_size(problem.batch[axis]) + batch.back();
    }
    walk.start(batch, first_row + further[axes] * Attention::block);
    const QueryFields fields =
        fields_of_rows(table, first_query_of(problem, head) + walk.first_own(), sums.size());
    const ScoreTile tile = walk.take_step(first_column + further[axes + 1] * Attention::block);
    Values all = Step(walk, tile, 0, fields).of_scores();
    const Values before = sums.get();
    const Value rows_left = narrow_size(problem.queries) - walk.first_own();
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = before[i] + select(lane_row(half_of(i)) < rows_left, all[i], 0);
    sums.set(all);
    barrier();
  });
  HeadRows::of_part(problem, 0)
      .write_sums({at.begin(), at.begin() + axes + 1},
                  first_row + thread_index() / warp_threads * slab, sums.get(), first_column);
}

}  // namespace

void add_warp_backward(Assembly& assembly, const AttentionProblem& problem) {
  const Region table = QueryTable::add(assembly, problem);
  add_query_gradient(assembly, problem, table);
  // Wider sums than these would not both fit in registers.
  const bool are_together = problem.features + problem.value_features <= 256;
  add_key_gradients(assembly, problem, table, true, are_together);
  if (!are_together) add_key_gradients(assembly, problem, table, false, true);
}

void add_bias_gradient(Assembly& assembly, const AttentionProblem& problem) {
  const Region table = QueryTable::add(assembly, problem);
  WalkShape shape = shape_for(assembly, problem, Walk::backward_over_keys);
  shape.slots = 1;
  const Shape& part = problem.parts()[0].shape();
  const int last = part.rank() - 1;
  assembly.add_kernel("attention_bias_gradient",
                      subshape(part, 0, last - 1).elements() *
                          ceil_div(part[last - 1], shape.rows()) * ceil_div(part[last], shape.step),
                      shape.threads(), [&] { print_bias_gradient(problem, shape, table); });
}

}  // namespace ferry::core::gpu
