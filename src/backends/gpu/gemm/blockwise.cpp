#include "backends/gpu/gemm/blockwise.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/gemm/block_codes.hpp"
#include "backends/gpu/gemm/blockwise_matrices.hpp"
#include "backends/gpu/language/warp.hpp"
#include "backends/gpu/reduce/row_team.hpp"
#include "base/arithmetic.hpp"
#include "ir/quantised.hpp"

namespace ferry::core::gpu {
namespace {

using Input = BlockwiseProduct::Input;

constexpr int64_t most_rows = 16;

/// A team of threads shares a tile of the result, and each takes pieces of K: one load of codes
/// from each of the tile's columns, within one block.
struct Work {
  Work(const GpuTarget& target, const Problem& problem, int threads)
      : codes(problem, 64),
        rows(problem.epilogue.shape[0]),
        columns(problem.epilogue.shape[1]),
        depth(problem.prologues[Input::x].shape[1]) {
    const int64_t pieces = codes.pieces();
    // No more than an eighth of a team stands idle.
    team = static_cast<int>(std::min<uint64_t>(std::bit_ceil<uint64_t>(pieces), threads));
    while (team > 4 && 8 * round_up(pieces, team) > 9 * pieces) team /= 2;
    tile_rows = target.compiles_slowly ? 1 : static_cast<int>(std::min<int64_t>(rows, 4));
    // Columns that share their loads of x save instructions, so long as every multiprocessor has
    // blocks.
    tile_columns = target.compiles_slowly ? 1 : 4;
    while (tile_columns > 1 && tiles() * team < int64_t{target.multiprocessors} * threads * 3 / 4)
      tile_columns /= 2;
  }

  int64_t row_tiles() const { return ceil_div(rows, tile_rows); }
  int64_t tiles() const { return row_tiles() * ceil_div(columns, tile_columns); }

  BlockCodes codes;
  int64_t rows, columns, depth;
  int team, tile_rows, tile_columns;
};

class BlockwiseKernel {
 public:
  BlockwiseKernel(const Work& work, const Mapping& x, const Mapping& epilogue)
      : work_(work), x_(x), epilogue_(epilogue) {
    const int threads = Kernel::current().options().block_threads;
    const Value tile = block_index() * (threads / work.team) + thread_index() / work.team;
    member_ = thread_index() % work.team;
    const Value first_row = tile % size(work.row_tiles()) * work.tile_rows;
    const Value first_column = tile / size(work.row_tiles()) * work.tile_columns;
    for (int i = 0; i < work.tile_rows; ++i) rows_.push_back(first_row + i);
    for (int i = 0; i < work.tile_columns; ++i) columns_.push_back(first_column + i);
  }

  void print() const {
    // These are under way while the kernel before this one ends.
    for (const Value column : columns_) {
      prefetch(work_.codes.place(column, member_),
               (column < size(work_.columns)) & (member_ < size(work_.codes.pieces())));
    }
    const int results = work_.tile_rows * work_.tile_columns;
    const Accumulator accumulator({{Reducer::sum, Type::f32}}, results, Type::i32);
    const Variables sums(accumulator.empty());
    loop(member_, size(work_.codes.pieces()), work_.team,
         [&](Value piece) { sums.set(with_piece(sums.get(), piece)); });
    const Values totals = RowTeam(work_.team).merged(accumulator, sums.get());

    const StageCode out(epilogue_, {});
    for (int first = 0; first < results; first += work_.team) {
      const Value own = member_ + first;
      Value total = totals[first];
      for (int i = first + 1; i < std::min(results, first + work_.team); ++i)
        total = select(own == i, totals[i], total);
      const Value row = rows_[0] + own / work_.tile_columns;
      const Value column = columns_[0] + own % work_.tile_columns;
      out.write(out.at({row, column}),
                (own < results) & (row < size(work_.rows)) & (column < size(work_.columns)),
                {{total}});
    }
  }

 private:
  /// Zeros beyond K.
  Values x_at(Value row, Value piece) const {
    const int count = work_.codes.piece_elements(),
              width = std::min(x_.natural_width(1, work_.depth), count);
    const StageCode code(x_, {1, width});
    const bool is_whole = work_.depth == work_.codes.pieces() * count;
    Values values;
    for (int first = 0; first < count; first += width) {
      const Value k = piece * count + first;
      const Values some =
          code.evaluate_or_zero(code.at({row, k}), is_whole ? Value(true) : k < size(work_.depth));
      values.insert(values.end(), some.begin(), some.end());
    }
    return values;
  }

  Values with_piece(Values sums, Value piece) const {
    // A tile that reaches past the edge repeats the last row or column, and does not write it.
    std::vector<BlockCodes::Piece> weights;
    std::vector<Values> xs;
    for (const Value column : columns_)
      weights.push_back(work_.codes.fetch(smaller(column, size(work_.columns - 1)), piece));
    for (const Value row : rows_) xs.push_back(x_at(smaller(row, size(work_.rows - 1)), piece));

    for (size_t column = 0; column < columns_.size(); ++column) {
      const Values steps = work_.codes.steps(weights[column]);
      for (size_t row = 0; row < rows_.size(); ++row) {
        Value dot = steps[0] * xs[row][0];
        for (size_t k = 1; k < steps.size(); ++k) dot = multiply_add(steps[k], xs[row][k], dot);
        Value& sum = sums[row * columns_.size() + column];
        sum = multiply_add(dot, weights[column].scale, sum);
      }
    }
    return sums;
  }

  const Work& work_;
  const Mapping& x_;
  const Mapping& epilogue_;
  Value member_;
  Values rows_, columns_;
};

}  // namespace

bool takes_blockwise_product(const GpuTarget& /*target*/, const Problem& problem) {
  const Stage& codes = problem.prologues[Input::codes];
  return problem.epilogue.shape[0] <= most_rows && !problem.side &&
         is_plain(codes.expr, codes.inputs) && codes.shape[2] % 4 == 0 &&
         codes.inputs[0].layout == row_major_layout(codes.shape);
}

void add_blockwise_product(Assembly& assembly, const Problem& problem) {
  if (suits_blockwise_matrices(assembly.target(), problem))
    return add_blockwise_matrices(assembly, problem);
  const int threads = assembly.block_threads();
  const Work work(assembly.target(), problem, threads);
  const Mapping x = prologue_mapping(problem, Input::x), epilogue = epilogue_mapping(problem);
  assembly.add_kernel("blockwise_product", ceil_div(work.tiles(), threads / work.team), threads,
                      [&] { BlockwiseKernel(work, x, epilogue).print(); });
}

}  // namespace ferry::core::gpu
