// Each query's span of keys is found first, then those of the blocks of queries, and from those the
// spans of queries for the blocks of keys.

#include "backends/gpu/attention/spans.hpp"

#include <cmath>

#include "backends/gpu/attention/head_rows.hpp"
#include "backends/gpu/codegen/stage_code.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int64_t block = Attention::block;

/// Merges one value from each thread of a block.
class BlockMerge {
 public:
  Value operator()(Value own, Value (*merge)(Value, Value)) const {
    constexpr int fan = 8;
    for (int apart = 1; apart < threads_; apart *= fan) {
      store({memory_, thread_index(), 4}, {own});
      barrier();
      for (int other = apart; other < std::min(threads_, apart * fan); other += apart)
        own = merge(own, load({memory_, thread_index() ^ other, 4}, own.type, 1)[0]);
      barrier();
    }
    return own;
  }

 private:
  int threads_ = Kernel::current().options().block_threads;
  Region memory_ = Kernel::current().allocate_shared(4 * threads_);
};

/// A block takes one query.
void print_rows(const AttentionProblem& problem, const Region& rows) {
  const AttentionProblem::Formula formula = problem.offsets();
  const Mapping mapping = stage_mapping(formula.stage, formula.first_buffer);
  const StageCode code(mapping, {});
  const Shape outer = joined(problem.batch, {problem.queries});
  const Position start = code.at(batch_indices(outer, convert(block_index(), Type::i32)));
  const Value keys = narrow_size(problem.keys);
  const int threads = Kernel::current().options().block_threads;
  const auto for_each_key = [&](const std::function<void(Value, Value, Value)>& body) {
    loop(thread_index(), keys, threads, [&](Value key) {
      const LaneValues found = code.evaluate(start + code.travel({outer.rank()}, {key}), true);
      body(key, found[0][0], found[1][0] != 0);
    });
  };
  const BlockMerge merged;
  const Variable largest(convert(-INFINITY, Type::f32)), first_plain(INT32_MAX);
  for_each_key([&](Value key, Value offset, Value is_plain) {
    largest.set(larger(largest.get(), offset));
    first_plain.set(smaller(first_plain.get(), select(is_plain, key, INT32_MAX)));
  });
  const Value top = merged(largest.get(), larger);
  const Value plain_first = merged(first_plain.get(), smaller);
  const Variable first(INT32_MAX), end(0), plain_end(INT32_MAX);
  for_each_key([&](Value key, Value offset, Value is_plain) {
    const Value counts = !((offset == -INFINITY) | (top - offset > problem.masking_gap));
    first.set(smaller(first.get(), select(counts, key, INT32_MAX)));
    end.set(select(counts, key + 1, end.get()));
    plain_end.set(smaller(plain_end.get(), select(is_plain | (key < plain_first), INT32_MAX, key)));
  });
  const Values span = {merged(first.get(), smaller), merged(end.get(), larger), plain_first,
                       merged(plain_end.get(), smaller)};
  store({rows, block_index(), 16}, span, thread_index() == 0);
}

/// Of the queries in one block, from `first` on.
Values span_of_block(const Region& rows, Value first, Value count) {
  const Variables span({INT32_MAX, 0, 0, INT32_MAX});
  const int together = Kernel::current().target().compiles_slowly ? 1 : 8;
  loop(0, count, together, [&](Value done) {
    Values all = span.get();
    for (int i = 0; i < together; ++i) {
      const Values own = load({rows, first + smaller(done + i, count - 1), 16}, Type::i32, 4);
      all = {smaller(all[0], own[0]), larger(all[1], own[1]), larger(all[2], own[2]),
             smaller(all[3], own[3])};
    }
    span.set(all);
  });
  return span.get();
}

void print_key_block(const AttentionProblem& problem, Value item) {
  const HeadRows spans = HeadRows::of_part(problem, 0);
  const Value query_blocks = narrow_size(ceil_div(problem.queries, block));
  const Values at =
      unravel(convert(item, Type::i32), {1, narrow_size(ceil_div(problem.keys, block))});
  const Values batch = batch_indices(problem.batch, at[0]);
  const Value first_key = at[1] * block, end_key = first_key + block;
  const Variables span({INT32_MAX, 0, INT32_MAX, INT32_MAX});
  loop(0, query_blocks, 1, [&](Value number) {
    const Values keys = spans.read(batch, number, 0, 4), so_far = span.get();
    const Value counts = (keys[0] < end_key) & (keys[1] > first_key);
    const Value is_plain = (keys[2] <= first_key) & (keys[3] >= end_key);
    // The last block stands for all further queries, as it must if there is one row for them all.
    const Value first = number * block;
    const Value end = select(number + 1 == query_blocks, INT32_MAX, first + block);
    span.set({smaller(so_far[0], select(counts, first, INT32_MAX)), select(counts, end, so_far[1]),
              smaller(so_far[2], select(is_plain, first, INT32_MAX)),
              smaller(so_far[3], select(is_plain | (first < so_far[2]), INT32_MAX, first))});
  });
  spans.write(batch, query_blocks + at[1], 0, span.get());
}

}  // namespace

void add_attention_spans(Assembly& assembly, const Problem& given) {
  const AttentionProblem problem(given);
  const int64_t heads = problem.batch.elements();
  const int64_t query_blocks = ceil_div(problem.queries, block);
  const Region rows = assembly.scratch(16 * heads * problem.queries);
  const bool has_few_rows = heads * problem.queries < assembly.target().multiprocessors;
  const int threads = assembly.target().compiles_slowly ? 2 : has_few_rows ? 256 : 64;
  assembly.add_kernel("attention_row_spans", heads * problem.queries,
                      std::min(threads, assembly.block_threads()),
                      [&] { print_rows(problem, rows); });
  assembly.add_kernel_over("attention_query_spans", heads * query_blocks, [&](Value item) {
    const Values at = unravel(convert(item, Type::i32), {1, narrow_size(query_blocks)});
    const Value queries = narrow_size(problem.queries), first = at[1] * block;
    HeadRows::of_part(problem, 0)
        .write(batch_indices(problem.batch, at[0]), at[1], 0,
               span_of_block(rows, at[0] * queries + first, smaller(queries - first, block)));
  });
  assembly.add_kernel_over("attention_key_spans", heads * ceil_div(problem.keys, block),
                           [&](Value item) { print_key_block(problem, item); });
}

}  // namespace ferry::core::gpu
