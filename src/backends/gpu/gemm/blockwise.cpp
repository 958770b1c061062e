#include "backends/gpu/gemm/blockwise.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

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
      : bits(static_cast<int>(BlockwiseProduct::of(std::get<Composite>(problem.root)).bits)),
        rows(problem.epilogue.shape[0]),
        columns(problem.epilogue.shape[1]),
        depth(problem.prologues[Input::x].shape[1]) {
    const Shape& codes = problem.prologues[Input::codes].shape;
    piece_bytes = static_cast<int>(std::gcd<int64_t>(codes[2], 16));
    pieces_in_block = codes[2] / piece_bytes;
    pieces = codes[1] * pieces_in_block;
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

  int piece_elements() const { return piece_bytes * 8 / bits; }
  int64_t row_tiles() const { return ceil_div(rows, tile_rows); }
  int64_t tiles() const { return row_tiles() * ceil_div(columns, tile_columns); }

  int bits;
  int64_t rows, columns, depth;
  int piece_bytes;
  int64_t pieces_in_block, pieces;
  int team, tile_rows, tile_columns;
};

/// The code at that bit of a word, less `middle`. It is masked into the mantissa of a power of two
/// so large that it stands in the units' place, since converting an integer is four times as slow.
Value step_at(const Values& halves, int bit, int bits, int middle) {
  const int place = bit % 16, exponent = 23 - place;
  const Value biased = (halves[bit / 16] & (((1 << bits) - 1) << place)) | ((127 + exponent) << 23);
  return bit_cast(biased, Type::f32) - (std::ldexp(1.0, exponent) + middle);
}

class BlockwiseKernel {
 public:
  BlockwiseKernel(const Work& work, const std::vector<Mapping>& inputs, const Mapping& epilogue)
      : work_(work), inputs_(inputs), epilogue_(epilogue) {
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
      prefetch(codes_at(column, member_),
               (column < size(work_.columns)) & (member_ < size(work_.pieces)));
    }
    const int results = work_.tile_rows * work_.tile_columns;
    const Accumulator accumulator({{Reducer::sum, Type::f32}}, results, Type::i32);
    const Variables sums(accumulator.empty());
    loop(member_, size(work_.pieces), work_.team,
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
  Place codes_at(Value column, Value piece) const {
    const Mapping& codes = inputs_[Input::codes];
    return {{codes.first_buffer}, column * size(work_.pieces) + piece, work_.piece_bytes};
  }

  Value of_block(Input input, Value column, Value piece) const {
    const StageCode code(inputs_[input], {});
    const Position position = code.at({column, piece / size(work_.pieces_in_block)});
    return convert(code.evaluate(position, true)[0][0], Type::f32);
  }

  /// Zeros beyond K.
  Values x_at(Value row, Value piece) const {
    const Mapping& x = inputs_[Input::x];
    const int count = work_.piece_elements(),
              width = std::min(x.natural_width(1, work_.depth), count);
    const StageCode code(x, {1, width});
    const bool is_whole = work_.depth == work_.pieces * count;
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
    const bool has_zeros = inputs_.size() > Input::zeros;
    // A tile that reaches past the edge repeats the last row or column, and does not write it.
    std::vector<Values> words, xs;
    Values scales, zeros;
    for (const Value given : columns_) {
      const Value column = smaller(given, size(work_.columns - 1));
      words.push_back(load(codes_at(column, piece), Type::i32, work_.piece_bytes / 4));
      scales.push_back(of_block(Input::scales, column, piece));
      if (has_zeros) zeros.push_back(of_block(Input::zeros, column, piece));
    }
    for (const Value row : rows_) xs.push_back(x_at(smaller(row, size(work_.rows - 1)), piece));

    for (size_t column = 0; column < columns_.size(); ++column) {
      Values steps;
      for (const Value word : words[column]) {
        const Values halves = {word, word >> 16};
        for (int bit = 0; bit < 32; bit += work_.bits) {
          const Value step =
              step_at(halves, bit, work_.bits, has_zeros ? 0 : 1 << (work_.bits - 1));
          steps.push_back(has_zeros ? step - zeros[column] : step);
        }
      }
      for (size_t row = 0; row < rows_.size(); ++row) {
        Value dot = steps[0] * xs[row][0];
        for (size_t k = 1; k < steps.size(); ++k) dot = multiply_add(steps[k], xs[row][k], dot);
        Value& sum = sums[row * columns_.size() + column];
        sum = multiply_add(dot, scales[column], sum);
      }
    }
    return sums;
  }

  const Work& work_;
  const std::vector<Mapping>& inputs_;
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
  const int threads = assembly.block_threads();
  const Work work(assembly.target(), problem, threads);
  std::vector<Mapping> inputs;
  inputs.reserve(problem.prologues.size());
  for (size_t input = 0; input < problem.prologues.size(); ++input)
    inputs.push_back(prologue_mapping(problem, input));
  const Mapping epilogue = epilogue_mapping(problem);
  assembly.add_kernel("blockwise_product", ceil_div(work.tiles(), threads / work.team), threads,
                      [&] { BlockwiseKernel(work, inputs, epilogue).print(); });
}

}  // namespace ferry::core::gpu
