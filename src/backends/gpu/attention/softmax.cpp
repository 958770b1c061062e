#include "backends/gpu/attention/softmax.hpp"

#include <bit>
#include <numbers>

#include "backends/gpu/language/math.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

using Input = Attention::Input;
using std::numbers::log2e;

Value added(Value a, Value b) { return a + b; }

Value reference_for(Value largest) { return select(largest == -INFINITY, 0, largest); }

/// Equal infinities are 0 apart, as `softmax` has it.
Value below(Value score, Value reference) {
  return select(score == reference, 0, score - reference);
}

/// For each of the lane's two rows. Neighbouring columns go to separate chains, which halves the
/// wait for each link.
Values merged_rows(const Values& all, Value (*merge)(Value, Value)) {
  Values chains(all.begin(), all.begin() + 4);
  for (size_t i = 4; i < all.size(); ++i) chains[i % 4] = merge(chains[i % 4], all[i]);
  return {merge(chains[0], chains[1]), merge(chains[2], chains[3])};
}

}  // namespace

Value is_large(Value score) { return abs(score) > 1024; }

Values OnlineSoftmax::weigh(const Variables& scores, Value factor) const {
  const Values before = largest_.get();
  Values largest = merged_rows(scores.registers(), larger), references, shrinking;
  for (int half = 0; half < 2; ++half) {
    largest[half] = larger(before[half], across_row(largest[half], larger) * factor);
    references.push_back(reference_for(largest[half]));
    shrinking.push_back(exp2(below(before[half], references[half]) * log2e));
  }
  largest_.set(largest);

  // One fma scales and shifts. But its shift is rounded, which a score as large as a mask's would
  // turn into an overflow.
  const Variables terms({factor * log2e, references[0] * -log2e, references[1] * -log2e});
  when(is_large(larger(abs(references[0]), abs(references[1]))), [&] {
    Values all = scores.registers();
    for (size_t i = 0; i < all.size(); ++i) all[i] = below(all[i] * factor, references[half_of(i)]);
    scores.set(all);
    terms.set({log2e, 0.0, 0.0});
  });
  Values weights = scores.registers();
  const Values term = terms.get();
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] = exp2(fma(weights[i], term[0], term[1 + half_of(i)]));
  scores.set(weights);

  const Values totals = totals_.get(), more = merged_rows(weights, added);
  totals_.set({multiply_add(totals[0], shrinking[0], more[0]),
               multiply_add(totals[1], shrinking[1], more[1])});
  return shrinking;
}

LaneValues OnlineSoftmax::statistics() const {
  const Values largest = largest_.get(), totals = totals_.get();
  return {{reference_for(largest[0]), across_row(totals[0], added)},
          {reference_for(largest[1]), across_row(totals[1], added)}};
}

void rescale(const Variables& sums, const Values& factors) {
  Values all = sums.registers();
  for (size_t i = 0; i < all.size(); ++i) all[i] = all[i] * factors[half_of(i)];
  sums.set(all);
}

Values times(Values values, const Values& factors) {
  for (size_t i = 0; i < factors.size(); ++i) values[i] = values[i] * factors[i];
  return values;
}

Value normalised(const Attention& attention, Value sum, Value total, Value reciprocal) {
  switch (attention.void_rows) {
    case Attention::VoidRows::zeros: return sum * select(total == 0, 0, reciprocal);
    case Attention::VoidRows::nan: return sum * reciprocal;
    default: return select(total > 0, sum * reciprocal, 0);
  }
}

ResultWriter::ResultWriter(const AttentionProblem& problem)
    : problem_(problem), result_(HeadRows::of_part(problem, 0)) {
  if (problem.parts().size() > 1) statistics_ = HeadRows::of_part(problem, 1);
}

void ResultWriter::write(const Values& batch, Value first_query, Values sums,
                         const LaneValues& statistics) const {
  const Value reciprocals[] = {1.0 / statistics[0][1], 1.0 / statistics[1][1]};
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = normalised(problem_, sums[i], statistics[half_of(i)][1], reciprocals[half_of(i)]);
  result_.write_sums(batch, first_query, sums);
  for (int half = 0; half < 2; ++half)
    write_statistics(batch, first_query + lane_row(half), statistics[half], lane_column() == 0);
}

void ResultWriter::write_statistics(const Values& batch, Value query, const Values& both,
                                    Value guard) const {
  if (statistics_) statistics_->write(batch, query, 0, both, guard);
}

int64_t QueryTable::padded_queries(const AttentionProblem& problem) {
  return round_up(problem.queries, padding);
}

Place QueryTable::place(const Region& table, Value query, Field field) {
  constexpr int64_t block = Attention::block;
  return {{table.buffer, table.start + 4 * block * field},
          query / block * (fields * block) + query % block,
          4};
}

Region QueryTable::allocate(Assembly& assembly, const AttentionProblem& problem, int64_t heads) {
  return assembly.scratch(4 * fields * heads * padded_queries(problem));
}

Region QueryTable::add(Assembly& assembly, const AttentionProblem& problem) {
  const Region table = allocate(assembly, problem, problem.batch.elements());
  add_kernel(assembly, problem, HeadRange(problem.batch), table, {}, 0);
  return table;
}

void QueryTable::add_kernel(Assembly& assembly, const AttentionProblem& problem,
                            const HeadRange& heads, Region table, Region cleared,
                            int cleared_bytes) {
  const int64_t rows = heads.count * padded_queries(problem);
  const int width = std::min(HeadRows::width_of(problem.operand(Input::result)),
                             HeadRows::width_of(problem.operand(Input::result_gradient)));
  const int64_t pieces = problem.value_features / width;
  const int team = assembly.target().has_warp_shuffles
                       ? static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(pieces, 4)))
                       : 1;
  const int threads = std::min<int>(padding, assembly.block_threads());
  assembly.add_kernel("attention_query_table", rows * team / threads, threads, [&] {
    const HeadRows result(problem, Input::result), gradient(problem, Input::result_gradient);
    const Value block = block_index_from_end(),
                row = block * (threads / team) + thread_index() / team;
    const Value member = thread_index() % team;
    const Values at = unravel(row, {1, tile_count(padded_queries(problem))});
    const Values batch = heads.indices(convert(at[0], Type::i32));
    const Values statistics = HeadRows(problem, Input::statistics).read(batch, at[1], 0, 2);
    const Variable dot(zero());
    const int together = assembly.target().compiles_slowly ? 1 : 2;
    loop(0, ceil_div(pieces, team), together, [&](Value first) {
      Value sum = dot.get();
      for (int piece = 0; piece < together; ++piece) {
        const Value feature = ((first + piece) * team + member) * width;
        const Value exists = feature < problem.value_features;
        const Values a = result.read(batch, at[1], feature, width, exists);
        const Values b = gradient.read(batch, at[1], feature, width, exists);
        for (int i = 0; i < width; ++i) sum = multiply_add(a[i], b[i], sum);
      }
      dot.set(sum);
    });
    const Value sum = butterfly(dot.get(), 1, team, added);
    // A query without weights passes no gradient back, even if its result is NaN.
    const Value is_void = statistics[1] == 0;
    const Value logarithm = select(is_void, INFINITY, log(statistics[1]) * log2e);
    const Value values[] = {fma(statistics[0], log2e, logarithm), statistics[0], logarithm,
                            select(is_void, 0, sum)};
    for (int field = 0; field < fields; ++field)
      store(place(table, row, static_cast<Field>(field)), {values[field]}, member == 0);
    const int each = cleared_bytes / 16 / team;
    for (int piece = 0; piece < each; ++piece) {
      store({cleared, (block * each + piece) * threads + thread_index(), 16}, Values(4, zero()));
    }
  });
}

QueryFields fields_of_columns(const Region& table, Value first, size_t sums) {
  return [=](QueryTable::Field field) {
    const Value start = QueryTable::place(table, first, field).index + lane_column();
    Values all;
    for (size_t i = 0; i < sums; i += 4) {
      const Place place = QueryTable::place(table, column_of(i), field);
      const Values pair = load(
          {{table.buffer, place.region.start + 4 * place.index.integer}, start, 4}, Type::f32, 2);
      all.insert(all.end(), {pair[0], pair[1], pair[0], pair[1]});
    }
    return all;
  };
}

void restore_weights(const Variables& scores, Value factor, const QueryFields& fields,
                     Value may_be_large) {
  when(may_be_large, [&] {
    const Values largest = fields(QueryTable::largest), logarithms = fields(QueryTable::log_total);
    Values all = scores.get();
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = exp2(fma(below(all[i] * factor, largest[i]), log2e, -logarithms[i]));
    scores.set(all);
  });
  when(!may_be_large, [&] {
    const Values shifts = fields(QueryTable::shift);
    const Value in_twos = factor * log2e;
    Values all = scores.get();
    for (size_t i = 0; i < all.size(); ++i) all[i] = exp2(fma(all[i], in_twos, -shifts[i]));
    scores.set(all);
  });
}

Values differences_of(const Values& of_weights, const Values& gains, const QueryFields& fields) {
  Values all = times(of_weights, gains);
  const Values deltas = fields(QueryTable::delta);
  for (size_t i = 0; i < all.size(); ++i) all[i] = all[i] - deltas[i];
  return all;
}

void DeltaCheck::add(const Values& weights, const Values& differences) const {
  Values sums = sums_.get(), spreads = spreads_.get();
  for (size_t i = 0; i < weights.size(); ++i) {
    sums[half_of(i)] = multiply_add(weights[i], differences[i], sums[half_of(i)]);
    spreads[half_of(i)] =
        larger(spreads[half_of(i)], select(weights[i] > 0, abs(differences[i]), 0));
  }
  sums_.set(sums);
  spreads_.set(spreads);
}

Values DeltaCheck::errors() const {
  const Values sums = sums_.get();
  return {across_row(sums[0], added), across_row(sums[1], added)};
}

Value DeltaCheck::matters(const Values& errors, const Values& deltas) const {
  Value any = false;
  for (int half = 0; half < 2; ++half) {
    const Value spread = across_row(spreads_.get()[half], larger);
    // The second term is above the noise of f32, which is all there is for a single key.
    any = any | (abs(errors[half]) > multiply_add(spread, 0x1p-5, abs(deltas[half]) * 0x1p-16));
  }
  return any;
}

}  // namespace ferry::core::gpu
