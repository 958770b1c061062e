#include "backends/cpu/kernels/reduction_plan.hpp"

#include <algorithm>
#include <cstdlib>

namespace ferry::core::cpu {
namespace {

/// What is accumulated: a reducer other than the mean, and the load instruction that it takes.
struct Running {
  Reducer reducer;
  int source;
  bool operator==(const Running&) const = default;
};

/// Chooses the accumulators, and rewrites both stages in their terms.
class Rewriter {
 public:
  explicit Rewriter(const Problem& problem)
      : op_(std::get<Reduction>(problem.root)),
        prologue_(problem.prologues[0]),
        count_(picked(prologue_.shape, op_.axes).elements()),
        position_type_(count_ <= INT32_MAX ? DType::i32 : DType::i64) {}

  Stage epilogue_stage(Stage epilogue) {
    ExprBuilder builder;
    std::vector<Term> terms;
    for (const Instruction& instruction : epilogue.expr.code) {
      terms.push_back(instruction.op == ScalarOp::root
                          ? builder.cast(finished(builder, static_cast<int>(instruction.payload)),
                                         compute_type(instruction.dtype))
                          : builder.copy(instruction, terms));
    }
    std::vector<Term> results;
    for (const int result : epilogue.expr.results) results.push_back(terms[result]);
    epilogue.expr = builder.finish(results);
    return epilogue;
  }

  /// This and `accumulators` hold what `epilogue_stage` asked for.
  Stage prologue_stage() const {
    Stage prologue = prologue_;
    const Layout positions = row_major_layout(picked(prologue.shape, op_.axes));
    prologue.inputs.push_back({DType::i64, broadcast_layout(positions, prologue.shape), true});
    ExprBuilder builder;
    std::vector<Term> terms;
    for (const Instruction& instruction : prologue.expr.code) {
      terms.push_back(builder.copy(instruction, terms));
    }
    const Term position = builder.input(static_cast<int>(prologue_.inputs.size()), DType::i64);
    std::vector<Term> results;
    for (const auto& [reducer, source] : running_) {
      results.push_back(terms[source]);
      results.push_back(gives_position(reducer) ? builder.cast(position, position_type_)
                                                : builder.integer(0, type_of(source)));
    }
    prologue.expr = builder.finish(results);
    return prologue;
  }

  std::vector<Accumulator> accumulators() const {
    std::vector<Accumulator> all;
    for (const auto& [reducer, source] : running_) {
      const DType type = type_of(source);
      int detail_size = reducer == Reducer::variance ? size_of(type) : 0;
      if (gives_position(reducer)) detail_size = size_of(position_type_);
      all.push_back({simd::merge_loop(reducer, type, position_type_, false),
                     simd::merge_loop(reducer, type, position_type_, true),
                     simd::collapse_loop(reducer, type), size_of(type), detail_size});
    }
    return all;
  }

 private:
  DType type_of(int source) const { return compute_type(prologue_.expr.code[source].dtype); }

  /// The mean is a sum, and an extreme comes free with its position.
  Running running_for(int slot) const {
    const Reducer reducer = op_.reducers[slot];
    const int source = prologue_.expr.results[slot];
    for (size_t other = 0; other < op_.reducers.size(); ++other) {
      const Reducer locator = op_.reducers[other];
      const bool locates = (reducer == Reducer::max && locator == Reducer::argmax) ||
                           (reducer == Reducer::min && locator == Reducer::argmin);
      if (locates && prologue_.expr.results[other] == source) return {locator, source};
    }
    return {reducer == Reducer::mean ? Reducer::sum : reducer, source};
  }

  /// The result of one of the problem's reducers.
  Term finished(ExprBuilder& builder, int slot) {
    const Running running = running_for(slot);
    const int number = std::find(running_.begin(), running_.end(), running) - running_.begin();
    if (number == std::ssize(running_)) running_.push_back(running);

    const Reducer reducer = op_.reducers[slot];
    if (gives_position(reducer)) return builder.root(2 * number + 1, position_type_);
    const DType type = type_of(running.source);
    const Term value = builder.root(2 * number, type);
    if (reducer != Reducer::mean && reducer != Reducer::variance) return value;
    const Term count = builder.integer(count_, type);
    if (reducer == Reducer::mean) return builder.apply(ScalarOp::divide, value, count);
    // Zero times the mean makes the variance NaN whenever an element was not finite.
    return builder.apply(ScalarOp::add,
                         builder.apply(ScalarOp::divide, builder.root(2 * number + 1, type), count),
                         builder.apply(ScalarOp::multiply, value, builder.real(0, type)));
  }

  const Reduction& op_;
  const Stage& prologue_;
  int64_t count_;
  DType position_type_;
  std::vector<Running> running_;
};

/// The most results to compute at a time.
int64_t most_columns(const Stage& prologue, int kept_rank) {
  const Operand* leader = dominant_operand(prologue.inputs);
  if (leader == nullptr) return tile_capacity;
  const int rank = prologue.shape.rank();
  const int64_t kept_stride = std::abs(leader->layout.strides[kept_rank - 1]);
  const int64_t reduced_stride = std::abs(leader->layout.strides[rank - 1]);
  if (reduced_stride == 0 || reduced_stride >= kept_stride) return tile_capacity;
  // The reduced axes are the contiguous ones. A long row is reduced alone, with vectors along it.
  // Short ones are gathered side by side, as many as stay in the L1 cache.
  constexpr int64_t long_row = 128;
  const int64_t row = subshape(prologue.shape, kept_rank, rank).elements();
  return row >= long_row ? 1 : std::clamp(4 * tile_capacity / row, 2 * simd::block, tile_capacity);
}

}  // namespace

ReductionPlan plan_reduction(const Problem& problem) {
  const Problem merged = with_merged_axes(problem);
  const AxisList& axes = std::get<Reduction>(merged.root).axes;
  const Shape& shape = merged.prologues[0].shape;
  const int kept_rank = static_cast<int>(axes[0]);
  const Shape kept = subshape(shape, 0, kept_rank);
  const Shape columns = tile_of(kept, most_columns(merged.prologues[0], kept_rank));
  // Rows can be added only to columns that are never cut short.
  const bool has_room = columns == kept || columns.elements() == 1;
  const Shape rows =
      tile_of(picked(shape, axes), has_room ? tile_capacity / columns.elements() : 1);

  const Tiling prologue_tiling(shape, joined(columns, rows),
                               joined(axes, row_major_order(kept_rank)));
  const Tiling epilogue_tiling(merged.epilogue.shape, joined(columns, repeated(axes.rank(), 1)));
  Rewriter rewriter(merged);
  const Stage epilogue = rewriter.epilogue_stage(merged.epilogue);
  return {compile_stage(rewriter.prologue_stage(), {}, prologue_tiling, 0),
          compile_stage(epilogue, merged.outputs, epilogue_tiling, merged.first_buffer(1)),
          rewriter.accumulators()};
}

}  // namespace ferry::core::cpu
