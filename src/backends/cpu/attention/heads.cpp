#include "backends/cpu/attention/heads.hpp"

#include <algorithm>
#include <cmath>

#include "backends/cpu/simd/packing.hpp"

namespace ferry::core::cpu {
namespace {

using Input = Attention::Input;

int64_t last_of(const Shape& sizes, int back = 1) { return sizes[sizes.rank() - back]; }

/// The lanes from `first`, which is a multiple of `simd::block`, up to `end`.
void copy_lanes(simd::Lanes lanes, int64_t first, int64_t end, float* to) {
  for (; first < end; first += simd::block) {
    std::copy_n(static_cast<const float*>(lanes.data) + (first & lanes.mask),
                std::min(simd::block, end - first), to + first);
  }
}

float first_result(const Program& program, std::span<const Buffer> buffers) {
  Evaluator evaluator(program, buffers);
  evaluator.evaluate(0);
  return *static_cast<const float*>(evaluator.result(0).data);
}

}  // namespace

int64_t head_position(const Layout& layout, const Shape& batch, int64_t head) {
  int64_t position = layout.offset;
  for (int axis = batch.rank() - 1; axis >= 0; head /= batch[axis--])
    position += head % batch[axis] * layout.strides[axis];
  return position;
}

// The odd cache line keeps the rows out of one another's sets.
Rows::Rows(int64_t rows, int64_t columns)
    : rows_(rows),
      pitch_(round_up(columns, simd::block) + cache_line / 4),
      memory_(std::make_unique<Scratch>(4 * rows * pitch_)),
      data_(reinterpret_cast<float*>(memory_->data())) {}

void Rows::clear(int64_t rows) const { std::fill_n(data_, rows * pitch_, 0); }

void Rows::fill_transposed(const Rows& other, int64_t count) const {
  simd::packing_loops().transpose(data_, pitch_, other.data_, other.pitch_, count, rows_);
  for (int64_t row = 0; row < rows_; ++row)
    std::fill((*this)[row] + count, (*this)[row] + round_up(count, simd::block), 0);
}

HeadRows::HeadRows(const Operand& operand, Buffer buffer, const Shape& batch)
    : operand_(operand), data_(buffer.address()), batch_(batch) {}

void HeadRows::move(simd::MoveLoop loop, int64_t head, int64_t first, int64_t count,
                    const Rows& rows) const {
  const auto& [shape, strides, offset] = operand_.layout;
  const int64_t start = 0, position = head_position(operand_.layout, batch_, head);
  // A head's rows are short and far apart, which the processor does not foresee.
  constexpr int64_t rows_ahead = 24;
  const int64_t size = size_of(operand_.dtype);
  for (int64_t row = 0; row < count; ++row) {
    const auto* ahead =
        static_cast<const std::byte*>(data_) +
        (position + (first + std::min(row + rows_ahead, count - 1)) * last_of(strides, 2)) * size;
    for (int64_t at = 0; last_of(strides) == 1 && at < last_of(shape) * size; at += cache_line)
      __builtin_prefetch(ahead + at);
    loop(rows[row], data_, position + (first + row) * last_of(strides, 2),
         {&start, last_of(shape), last_of(strides)}, last_of(shape));
  }
}

void HeadRows::read(int64_t head, int64_t first, int64_t count, const Rows& to) const {
  move(simd::load_loop(operand_.dtype), head, first, count, to);
  const int64_t features = last_of(operand_.shape());
  for (int64_t row = 0; row < count; ++row)
    std::fill(to[row] + features, to[row] + round_up(features, simd::block), 0);
}

void HeadRows::write(int64_t head, int64_t first, int64_t count, const Rows& from) const {
  move(simd::store_loop(operand_.dtype), head, first, count, from);
}

AttentionPlan::AttentionPlan(Problem given, bool with_slopes)
    : whole(std::move(given)),
      has_slopes(with_slopes && problem.has_slopes()),
      scale(compiled(problem.scale_alone())),
      scores(compiled(problem.scores(true, has_slopes))) {
  if (problem.has(Input::gain)) gains = compiled(problem.gains());
}

Program AttentionPlan::compiled(const AttentionProblem::Formula& formula) {
  const Shape& shape = formula.stage.shape;
  const Shape tile = joined(repeated(shape.rank() - 1, 1), {std::min(key_block, last_of(shape))});
  return compile_stage(formula.stage, {}, Tiling(shape, tile), formula.first_buffer);
}

Scorer::Scorer(const AttentionPlan& plan, std::span<const Buffer> buffers)
    : plan_(plan),
      problem_(plan.problem),
      buffers_(buffers),
      scale_(first_result(plan.scale, buffers)),
      scores_(plan.scores, buffers) {
  if (plan.gains) gains_.emplace(*plan.gains, buffers);
}

HeadRows Scorer::input(Input which) const {
  return {problem_.operand(which), buffers_[problem_.buffer(which)], problem_.batch};
}

HeadRows Scorer::part(size_t which) const {
  return {problem_.parts()[which], buffers_[problem_.parts_buffer()], problem_.batch};
}

ScoreBlock Scorer::block_at(int64_t head, int64_t first_query, int64_t first_key) const {
  const int64_t queries = std::min(query_block, problem_.queries - first_query);
  int64_t first = first_key, end = std::min(first_key + key_block, problem_.keys);
  if (problem_.band) {
    first = std::max(first, first_query + problem_.band->lowest);
    end = std::min(end, first_query + queries + problem_.band->highest);
  }
  bool is_plain = !problem_.has(Input::mask) && !problem_.has(Input::bias);
  if (problem_.has(Input::spans)) {
    const Layout& layout = problem_.operand(Input::spans).layout;
    const int64_t blocks = last_of(layout.shape, 2) - ceil_div(problem_.keys, Attention::block);
    const int32_t* span =
        static_cast<const int32_t*>(buffers_[problem_.buffer(Input::spans)].address()) +
        head_position(layout, problem_.batch, head) +
        4 * std::min(first_query / query_block, blocks - 1);
    first = std::max<int64_t>(first, span[0]);
    end = std::min<int64_t>(end, span[1]);
    is_plain = first - first % simd::block >= span[2] && end <= span[3];
  }
  const int64_t start = first - first % simd::block;
  return {head,
          first_query,
          queries,
          first_key,
          start - first_key,
          first < end ? end - start : 0,
          is_plain && !problem_.has(Input::cap) && scale_ > 0};
}

int64_t Scorer::tile_of(const ScoreBlock& block, int64_t query) const {
  return (block.head * problem_.queries + block.first_query + query) *
             ceil_div(problem_.keys, key_block) +
         block.first_key / key_block;
}

float Scorer::score(const ScoreBlock& block, int64_t query, float* row, float* slopes) {
  int64_t first = block.skipped, end = block.skipped + block.keys;
  if (!block.is_plain) {
    void* const roots[] = {row};
    scores_.evaluate(tile_of(block, query), roots);
    if (slopes != nullptr) copy_lanes(scores_.result(1), first, end, slopes);
    copy_lanes(scores_.result(0), first, end, row);
  } else if (slopes != nullptr) {
    std::fill(slopes + first, slopes + end, scale_);
  }
  if (problem_.band) {
    const int64_t own = block.first_query + query - block.first_key;
    first = std::clamp(own + problem_.band->lowest, first, end);
    end = std::clamp(own + problem_.band->highest + 1, first, end);
  }
  std::fill(row + block.skipped, row + first, -INFINITY);
  std::fill(row + end, row + block.skipped + block.padded_keys(), -INFINITY);
  return block.is_plain ? scale_ : 1;
}

void Scorer::apply_gains(const ScoreBlock& block, int64_t query, float* row) {
  if (gains_) gains_->evaluate(tile_of(block, query));
  repeat_gains(block, row);
}

void Scorer::repeat_gains(const ScoreBlock& block, float* row) const {
  if (!gains_) return;
  static const simd::MapLoop times = simd::operation_loop(ScalarOp::multiply, DType::f32);
  const simd::Lanes factors[] = {{row}, gains_->result(0)};
  times(row, factors, block.skipped + block.keys);
}

}  // namespace ferry::core::cpu
