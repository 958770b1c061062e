// A block owns 16 columns of the result, and its warps take turns along K. The matrices multiply x
// by the codes less their zero points, which a half holds exactly. The scales come afterwards, in
// f32, so no weight is rounded.

#include "backends/gpu/gemm/blockwise_matrices.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/gemm/block_codes.hpp"
#include "backends/gpu/language/matrix.hpp"
#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"
#include "ir/quantised.hpp"

namespace ferry::core::gpu {
namespace {

using Input = BlockwiseProduct::Input;

/// Fewer take no longer in ordinary arithmetic.
constexpr int64_t fewest_rows = 5;

constexpr int side = 16, most_piece_elements = 32;
constexpr int chunk_bytes = 16, chunk_elements = 8;
/// A line of a tile has two pieces of halves, or the sums for both. It is an odd number of chunks,
/// which avoids bank conflicts.
constexpr int piece_pitch = 64, pitch = 2 * piece_pitch + chunk_bytes, tile_bytes = side * pitch;

/// Small whole numbers need no rounding, which for bf16 may take several instructions.
Values as_halves(const Values& steps, DType dtype) {
  if (dtype == DType::f16) return packed(steps, dtype);
  Values words;
  for (size_t i = 0; i < steps.size(); i += 2)
    words.push_back((bit_cast(steps[i], Type::i32) >> 16) | bit_cast(steps[i + 1], Type::i32));
  return words;
}

/// In each step a warp takes two pieces of each column, one for each lane.
class MatrixKernel {
 public:
  MatrixKernel(const Problem& problem, int warps)
      : codes_(problem, most_piece_elements),
        x_(prologue_mapping(problem, Input::x)),
        epilogue_(epilogue_mapping(problem)),
        dtype_(x_.operands[0].dtype),
        warps_(warps),
        rows_(size(problem.epilogue.shape[0])),
        columns_(size(problem.epilogue.shape[1])),
        depth_(size(problem.prologues[Input::x].shape[1])),
        weights_tile_(Kernel::current().allocate_shared(warps * tile_bytes)),
        x_tile_(Kernel::current().allocate_shared(warps * tile_bytes)) {}

  void print() const {
    // There may be only one block on a multiprocessor, so several steps' loads wait together.
    const int together = Kernel::current().target().compiles_slowly ? 1 : 2;
    const Variables totals(Values(side, convert(0, Type::f32)));
    loop(0, tile_count(codes_.pieces()), 2 * warps_ * together, [&](Value first) {
      std::vector<Step> steps;
      steps.reserve(together);
      for (int i = 0; i < together; ++i) steps.push_back(fetch(first + (warp_ + i * warps_) * 2));
      for (const Step& step : steps) totals.set(with_step(totals.get(), step));
    });
    put_own(totals.get());
    shared_barrier();
    write_results();
  }

 private:
  struct Step {
    BlockCodes::Piece weights;
    LaneValues x;
  };

  /// Of x, in a row of one step.
  int chunks() const { return 2 * codes_.piece_elements() / chunk_elements; }
  Value x_row(int turn) const { return lane_ / chunks() + turn * (warp_threads / chunks()); }

  /// Past the ends the last column and piece are repeated, and x is zeros.
  Step fetch(Value first_piece) const {
    Step step{codes_.fetch(smaller(block_index() * side + lane_ / 2, columns_ - 1),
                           smaller(first_piece + lane_ % 2, tile_count(codes_.pieces()) - 1))};
    const StageCode code(x_, {1, chunk_elements});
    const Value k = first_piece * codes_.piece_elements() + lane_ % chunks() * chunk_elements;
    for (int turn = 0; turn < side * chunks() / warp_threads; ++turn) {
      step.x.push_back(load_words({x_.first_buffer}, code.at({x_row(turn), k}).forms[0], dtype_,
                                  chunk_elements, (x_row(turn) < rows_) & (k < depth_)));
    }
    return step;
  }

  /// Of the lane's own column and piece, in the weights' tile.
  Place own_chunk(int number) const {
    return {weights_tile_,
            start_ + lane_ / 2 * pitch + lane_ % 2 * piece_pitch + number * chunk_bytes, 1};
  }

  void put_own(const Values& words) const {
    for (int i = 0; i < std::ssize(words); i += 4)
      store(own_chunk(i / 4), {words.begin() + i, words.begin() + i + 4});
  }

  Values with_step(Values totals, const Step& step) const {
    const int count = codes_.piece_elements();
    put_own(as_halves(codes_.steps(step.weights), dtype_));
    for (int turn = 0; turn < std::ssize(step.x); ++turn)
      store({x_tile_, start_ + x_row(turn) * pitch + lane_ % chunks() * chunk_bytes, 1},
            step.x[turn]);
    warp_barrier();
    // The two pieces may have different scales, and so have sums of their own.
    const MatrixSums sums[] = {{side, side, dtype_}, {side, side, dtype_}};
    for (int piece = 0; piece < 2; ++piece) {
      sums[piece].add_product({weights_tile_, start_ + piece * piece_pitch, pitch, true},
                              {x_tile_, start_ + piece * count * size_of(dtype_), pitch, true},
                              count);
    }
    warp_barrier();
    for (int piece = 0; piece < 2; ++piece)
      sums[piece].store(0, 0, side, {weights_tile_, start_ + piece * piece_pitch, 1}, pitch);
    warp_barrier();
    for (int row = 0; row < side; row += 4) {
      const Values four = load(own_chunk(row / 4), Type::f32, 4);
      for (int i = 0; i < 4; ++i)
        totals[row + i] = multiply_add(four[i], step.weights.scale, totals[row + i]);
    }
    return totals;
  }

  void write_results() const {
    const StageCode out(epilogue_, {});
    loop(thread_index(), side * side, warps_ * warp_threads, [&](Value item) {
      const Value row = item / side, column = block_index() * side + item % side;
      Value total = convert(0, Type::f32);
      for (int part = 0; part < 2 * warps_; ++part) {
        const Value at =
            item % side * pitch + row * 4 + (part / 2 * tile_bytes + part % 2 * piece_pitch);
        total = total + load({weights_tile_, at, 1}, Type::f32, 1)[0];
      }
      out.write(out.at({row, column}), (row < rows_) & (column < columns_), {{total}});
    });
  }

  BlockCodes codes_;
  Mapping x_, epilogue_;
  DType dtype_;
  int warps_;
  Value rows_, columns_, depth_;
  Region weights_tile_, x_tile_;  ///< Each warp has one of each.
  Value warp_ = thread_index() / warp_threads, lane_ = thread_index() % warp_threads;
  Value start_ = warp_ * tile_bytes;
};

}  // namespace

bool suits_blockwise_matrices(const GpuTarget& target, const Problem& problem) {
  const Stage& x = problem.prologues[Input::x];
  const auto is_whole = [](const Stage& zeros) {
    return zeros.is_plain() && zeros.inputs[0].dtype == DType::u8;
  };
  return problem.epilogue.shape[0] >= fewest_rows && x.is_plain() &&
         matrices_of(target, x.inputs[0].dtype) &&
         prologue_mapping(problem, Input::x).natural_width(1, x.shape[1]) >= chunk_elements &&
         (problem.prologues.size() <= Input::zeros || is_whole(problem.prologues[Input::zeros]));
}

void add_blockwise_matrices(Assembly& assembly, const Problem& problem) {
  const GpuTarget& target = assembly.target();
  const auto warps = static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(
      {8, target.max_block_threads / warp_threads, target.shared_bytes / (2 * tile_bytes)})));
  assembly.add_kernel("blockwise_matrices", ceil_div(problem.epilogue.shape[1], side),
                      warps * warp_threads, [&] { MatrixKernel(problem, warps).print(); });
}

}  // namespace ferry::core::gpu
