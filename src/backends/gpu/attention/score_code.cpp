#include "backends/gpu/attention/score_code.hpp"

#include <cmath>

#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

using Input = Attention::Input;

Mapping mapping_of(const AttentionProblem::Formula& formula, bool may_be_rough) {
  Mapping mapping = stage_mapping(formula.stage, formula.first_buffer);
  mapping.may_be_rough = may_be_rough;
  return mapping;
}

}  // namespace

ScoreCode::Code::Code(AttentionProblem::Formula given, Lanes lanes, bool may_be_rough)
    : formula(std::move(given)), mapping(mapping_of(formula, may_be_rough)), code(mapping, lanes) {}

ScoreCode::ScoreCode(const AttentionProblem& problem, Walk walk)
    : problem_(problem),
      walk_(walk),
      own_length_(narrow_size(owns_queries() ? problem.queries : problem.keys)),
      other_length_(narrow_size(owns_queries() ? problem.keys : problem.queries)) {
  // A kernel for any size must serve odd lengths too.
  const bool has_pairs = Kernel::current().options().specialised &&
                         (owns_queries() ? problem.keys : problem.queries) % 2 == 0;
  lanes_ = {problem.batch.rank() + (owns_queries() ? 1 : 0), has_pairs ? 2 : 1};
  if (problem.band) {
    lowest_ = narrow_size(owns_queries() ? problem.band->lowest : -problem.band->highest);
    highest_ = narrow_size(owns_queries() ? problem.band->highest : -problem.band->lowest);
  }
  const Code scale(problem.scale_alone(), {}, false);
  scale_ = scale.code.evaluate(scale.code.origin(), true)[0][0];
  whole_ = code_of(problem.scores(true, needs_slopes()));
  if (problem.has(Input::spans)) {
    spans_.emplace(problem, Input::spans);
    if (problem.has(Input::cap)) unmasked_ = code_of(problem.scores(false, needs_slopes()));
  }
  if (problem.has(Input::gain)) gains_ = code_of(problem.gains());
}

std::unique_ptr<ScoreCode::Code> ScoreCode::code_of(AttentionProblem::Formula formula) const {
  return std::make_unique<Code>(std::move(formula), lanes_, is_half(problem_.dtype));
}

Span ScoreCode::span_of(const Values& batch, Value first_own, int rows) const {
  const bool has_offsets = problem_.has(Input::mask) || problem_.has(Input::bias);
  Span span = {0, other_length_, 0, has_offsets && !spans_ ? 0 : INT32_MAX};
  if (spans_) {
    // The mask and the bias may have one row for all the queries.
    const int64_t key_blocks = ceil_div(problem_.keys, Attention::block);
    const int64_t query_blocks = problem_.shape(Input::spans)[batch.size()] - key_blocks;
    const Value start = owns_queries() ? 0 : narrow_size(query_blocks);
    const Value last = narrow_size((owns_queries() ? query_blocks : key_blocks) - 1);
    span = {INT32_MAX, 0, 0, INT32_MAX};
    for (int row = 0; row < rows; row += Attention::block) {
      const Values own =
          spans_->read(batch, start + smaller((first_own + row) / Attention::block, last), 0, 4);
      span = {smaller(span.first, own[0]), larger(span.end, own[1]),
              larger(span.plain_first, own[2]), smaller(span.plain_end, own[3])};
    }
    span.end = smaller(span.end, other_length_);
    if (owns_queries()) {
      const Value ends_plainly = span.plain_end >= span.end;
      span.limit = select(ends_plainly, span.end, other_length_);
      span.plain_end = select(ends_plainly, INT32_MAX, span.plain_end);
    }
  }
  if (problem_.band) {
    span.first = larger(span.first, first_own + lowest_);
    span.end = smaller(span.end, first_own + rows + highest_);
  }
  return span;
}

LaneValues ScoreCode::evaluated(const Code& formula, const ScoreTile& tile,
                                const Values& products) const {
  const StageCode& code = formula.code;
  const int other_axis = lanes_.loop, own_axis = other_axis + (owns_queries() ? -1 : 1);
  const Value first_column = tile.first_other + lane_column();
  const Position start = code.at(tile.batch) + code.travel({other_axis}, {first_column});
  struct Row {
    Value exists;
    Position position;
    StageCode::Fetched fetched;
  } rows[2];
  for (int half = 0; half < 2; ++half) {
    const Value row = tile.first_own + lane_row(half);
    rows[half] = {row < own_length_, start + code.travel({own_axis}, {row})};
    rows[half].fetched = code.fetch_still(rows[half].position, rows[half].exists, {other_axis});
  }
  const Value columns_left = other_length_ - first_column;
  LaneValues results(formula.mapping.expr->results.size(), Values(products.size()));
  for (size_t upper = 0; upper < products.size(); upper += lanes_.width) {
    if (half_of(upper) == 1) continue;
    const Value exists = columns_left > column_of(upper);
    const Position along = code.travel({other_axis}, {column_of(upper)});
    const StageCode::Fetched of_column = code.fetch_still(start + along, exists, {own_axis});
    for (const size_t sum : {upper, upper + 2}) {
      const Row& row = rows[half_of(sum)];
      StageCode::Fetched known = row.fetched;
      for (size_t input = 0; input < known.size(); ++input) {
        if (known[input].empty()) known[input] = of_column[input];
      }
      const LaneValues found =
          code.evaluate_fetched(code.fetch(row.position + along, exists & row.exists, known),
                                {{products.begin() + sum, products.begin() + sum + lanes_.width}});
      for (size_t result = 0; result < found.size(); ++result)
        std::ranges::copy(found[result], results[result].begin() + sum);
    }
  }
  return results;
}

ScoreCode::Scaling ScoreCode::score(const Variables& products, const ScoreTile& tile) const {
  const Variable factor(scale_);
  const Variables slopes(Values(needs_slopes() ? products.size() : 0, scale_));
  const auto apply = [&](const Code& formula) {
    const LaneValues found = evaluated(formula, tile, products.get());
    products.set(found[0]);
    if (needs_slopes()) slopes.set(found[1]);
    factor.set(1);
  };
  // Only a positive scale can wait until the largest product is known.
  const Value is_plain = (tile.span.plain_end.is(0) || (problem_.has(Input::cap) && !unmasked_))
                             ? Value(false)
                             : (tile.first_other >= tile.span.plain_first) &
                                   (tile.first_other + 2 * products.size() <= tile.span.plain_end) &
                                   (scale_ > 0);
  when(!is_plain, [&] { apply(*whole_); });
  if (unmasked_) when(is_plain, [&] { apply(*unmasked_); });
  cut_at_edges(products, tile);
  return {factor.get(), slopes.get()};
}

void ScoreCode::cut_at_edges(const Variables& scores, const ScoreTile& tile) const {
  const Value end = tile.first_other + 2 * scores.size();
  const Value last = tile.span.limit.value_or(other_length_);
  Value is_cut = end > last;
  // Nothing is made of a query past the end, but a key there would add to the queries' gradients.
  if (!owns_queries()) is_cut = is_cut | (tile.first_own + slab > own_length_);
  if (problem_.band) {
    is_cut = is_cut | (tile.first_other < tile.first_own + (slab - 1) + lowest_) |
             (end > tile.first_own + 1 + highest_);
  }
  when(is_cut, [&] {
    const Value first_column = tile.first_other + lane_column();
    Value firsts[2], ends[2];
    for (int half = 0; half < 2; ++half) {
      const Value row = tile.first_own + lane_row(half);
      const Value limit = owns_queries() ? last : select(row < own_length_, other_length_, 0);
      ends[half] = (problem_.band ? smaller(limit, row + 1 + highest_) : limit) - first_column;
      if (problem_.band) firsts[half] = row + lowest_ - first_column;
    }
    Values all = scores.registers();
    for (size_t i = 0; i < all.size(); ++i) {
      const Value counts = (ends[half_of(i)] > column_of(i)) & (firsts[half_of(i)] <= column_of(i));
      all[i] = select(counts, all[i], -INFINITY);
    }
    scores.set(all);
  });
}

Values ScoreCode::gains(const ScoreTile& tile, size_t count) const {
  if (!gains_) return {};
  Values all = evaluated(*gains_, tile, Values(count, zero()))[0];
  if (problem_.has(Input::seeds)) return all;
  // Past the ends, a formula of the user's is given zeros, and may make NaN of them.
  for (size_t i = 0; i < count; ++i) {
    const Value exists = (tile.first_own + lane_row(half_of(i)) < own_length_) &
                         (tile.first_other + lane_column() + column_of(i) < other_length_);
    all[i] = select(exists, all[i], zero());
  }
  return all;
}

}  // namespace ferry::core::gpu
