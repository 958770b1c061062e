#include "backends/gpu/attention/warp_walk.hpp"

#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

using Input = Attention::Input;
using Walk = ScoreCode::Walk;

int64_t shared_bytes(const GpuTarget& target, const AttentionProblem& problem,
                     const WalkShape& shape, Walk walk) {
  const int first = HeadTile::pitch(problem.features, shape.has_tensor_cores);
  const int second = HeadTile::pitch(problem.value_features, shape.has_tensor_cores);
  const int streamed = shape.slots * shape.step * (first + second);
  const int own = shape.has_tensor_cores ? first + (walk == Walk::forward ? 0 : second)
                                         : 2 * 4 * (shape.step + 4);
  const int for_shuffles = target.subgroup_threads >= 4 ? 0 : 8 * 4 * shape.threads();
  const int for_matrices =
      matrices_of(target, problem.dtype) ? shape.warps * MatrixExchange::bytes(shape.step) : 0;
  return streamed + own * shape.rows() + for_shuffles + for_matrices + 512;
}

}  // namespace

std::optional<WalkShape> WalkShape::of(const GpuTarget& target, const AttentionProblem& problem,
                                       Walk walk, bool specialises) {
  const bool has_tensor_cores =
      ((target.has_mma || target.emulates_mma) && is_f16_or_bf16(problem.dtype)) ||
      matrices_of(target, problem.dtype);
  // Emulation is slow to compile, and gets the least that there can be.
  if (target.compiles_slowly) return WalkShape{has_tensor_cores, 1, has_tensor_cores ? slab : 8, 1};
  const bool owns_queries = walk != Walk::backward_over_queries;
  const int64_t own = owns_queries ? problem.queries : problem.keys;
  const int64_t other = owns_queries ? problem.keys : problem.queries;
  const bool is_narrow = std::max(problem.features, problem.value_features) <= 128;
  // On cooperative matrices a long step takes so much shared memory that too few blocks fit.
  const bool has_long_steps =
      walk == Walk::forward && is_narrow && !matrices_of(target, problem.dtype);
  const int most_warps = std::min(4, target.max_block_threads / warp_threads);
  WalkShape shape{has_tensor_cores, own <= slab ? 1 : most_warps, has_long_steps ? 64 : 32,
                  target.has_async_copies ? 2 : 1};
  if (specialises && other <= shape.step) shape.slots = 1;
  while (shared_bytes(target, problem, shape, walk) > target.shared_bytes) {
    if (shape.step > (has_tensor_cores ? slab : 8)) {
      shape.step /= 2;
    } else if (shape.warps > 1) {
      shape.warps /= 2;
    } else {
      return std::nullopt;
    }
  }
  return shape;
}

WarpWalk::WarpWalk(const AttentionProblem& problem, const WalkShape& shape, Walk walk)
    : scores(problem, walk),
      shape_(shape),
      holds_own_rows_(problem.features + (walk == Walk::forward ? 0 : problem.value_features) <=
                      128),
      own_length_(narrow_size(scores.owns_queries() ? problem.queries : problem.keys)) {
  const Input of_queries[] = {Input::q, Input::result_gradient}, of_keys[] = {Input::k, Input::v};
  const bool owns_queries = scores.owns_queries();
  std::optional<MatrixExchange> exchange;
  if (matrices_of(Kernel::current().target(), problem.dtype)) {
    exchange.emplace(shape.step);
    holds_own_rows_ = false;
  }
  for (int i = 0; i < 2; ++i) {
    if (i == 0 || walk != Walk::forward) {
      own.emplace_back(HeadRows(problem, (owns_queries ? of_queries : of_keys)[i]),
                       shape.has_tensor_cores);
    }
    streamed.emplace_back(HeadRows(problem, (owns_queries ? of_keys : of_queries)[i]), shape.step,
                          shape.slots, shape.has_tensor_cores, exchange);
  }
}

void WarpWalk::start(const Values& batch, Value first_own) {
  batch_ = batch;
  first_own_ = first_own + thread_index() / warp_threads * slab;
  for (OwnRows& rows : own) rows.fetch(batch, first_own);
  span_ = scores.span_of(batch, first_own, shape_.rows());
}

bool WarpWalk::passes_through(int registers) const {
  const GpuTarget& target = Kernel::current().target();
  return !target.has_async_copies && !target.compiles_slowly &&
         streamed[0].registers() + streamed[1].registers() <= registers;
}

std::vector<LaneValues> WarpWalk::read(Value first_other) const {
  return {streamed[0].read(batch_, first_other), streamed[1].read(batch_, first_other)};
}

void WarpWalk::stage(const std::vector<LaneValues>& tiles, Value slot) const {
  for (size_t i = 0; i < tiles.size(); ++i) streamed[i].stage(tiles[i], slot);
}

void WarpWalk::fetch(Value first_other, Value slot) const {
  // One wait for memory serves both tiles, if they fit beside the sums.
  constexpr int registers_in_use = 120;
  if (passes_through(Kernel::current().target().thread_registers - registers_in_use))
    return stage(read(first_other), slot);
  for (const HeadTile& tile : streamed) tile.fetch(batch_, first_other, slot);
  commit_copies();
}

ScoreTile WarpWalk::take_step(Value first_other) const {
  fetch(first_other, 0);
  wait_for_copies(0);
  shared_barrier();
  return {batch_, first_own_, first_other, span_};
}

void WarpWalk::run(const std::function<void(const ScoreTile&, Value slot)>& body, Value part,
                   Value parts) {
  const int step = shape_.step;
  Value first = smaller(span_.first, scores.other_length()) / step;
  Value end = (larger(span_.end, 0) + (step - 1)) / step;
  if (!parts.is(1)) {
    const Value share = (larger(end - first, 0) + parts - 1) / parts;
    first = first + part * share;
    end = smaller(end, first + share);
  }
  // A block with nothing to do still waits for its own rows, but asks for no others.
  take_step(select(first < end, first * step, scores.other_length()));
  for (OwnRows& rows : own) {
    if (holds_own_rows_) rows.hold();
  }
  // Without asynchronous copies the next tiles wait in registers while these are used.
  const bool reads_ahead = passes_through(32);
  loop(first, end, 1, [&](Value number) {
    const Value slot = (number - first) % shape_.slots, has_next = number + 1 < end;
    const auto fetch_next = [&] {
      when(has_next, [&] { fetch((number + 1) * step, (slot + 1) % shape_.slots); });
    };
    if (shape_.slots > 1) fetch_next();
    std::vector<LaneValues> ahead;
    if (reads_ahead) ahead = read(select(has_next, (number + 1) * step, scores.other_length()));
    when(are_warps_emulated() ? Value(true) : first_own_ < own_length_, [&] {
      body({batch_, first_own_, number * step, span_}, slot);
    });
    if (shape_.slots == 1) {
      shared_barrier();
      stage(ahead, 0);
      if (!reads_ahead) fetch_next();
    }
    wait_for_copies(0);
    shared_barrier();
  });
}

}  // namespace ferry::core::gpu
