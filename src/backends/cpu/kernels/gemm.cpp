// Matmul and Convolution as blocked matrix products. Blocks of both operands are packed into the
// compute type, padding as zeros, unless they lie well as they are, and multiplied into a block
// that is written out when it is whole.

#include <algorithm>
#include <cstring>
#include <tuple>

#include "backends/cpu/kernels/kernels.hpp"
#include "backends/cpu/kernels/matrix_view.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "base/parallel.hpp"

namespace ferry::core::cpu {
namespace {

// The three blocks together fit in an L2 cache of 512 KB.
constexpr int64_t most_rows = 192;
constexpr int64_t most_columns = 128;
constexpr int64_t most_depth_bytes = 1280;
/// With fewer blocks of the result than this, a long depth is split too.
constexpr int64_t enough_tasks = 32;

/// A length cut into blocks of nearly one size.
struct Cut {
  Cut(int64_t length, int64_t most, int64_t multiple)
      : length(length),
        size(round_up(
            ceil_div(std::max<int64_t>(length, 1), ceil_div(std::max<int64_t>(length, 1), most)),
            multiple)),
        blocks(std::max<int64_t>(ceil_div(length, size), 1)) {}

  Span operator[](int64_t block) const {
    return {block * size, std::min(size, length - block * size)};
  }

  int64_t length, size, blocks;
};

/// The same result, as the product of the transposes in the other order.
Contraction transposed(Contraction contraction) {
  for (Loop& loop : contraction.loops) {
    if (loop.role == Role::row) {
      loop.role = Role::column;
    } else if (loop.role == Role::column) {
      loop.role = Role::row;
    }
  }
  std::swap(contraction.left, contraction.right);
  std::swap(contraction.left_stage, contraction.right_stage);
  return contraction;
}

/// The factors may be halves and the result f32.
simd::GemmLoops loops_for(const Problem& problem) {
  simd::GemmLoops loops = simd::gemm_loops(problem.prologues[0].expr.dtype());
  loops.unpack = simd::gemm_loops(problem.outputs[0].dtype).unpack;
  return loops;
}

class Gemm {
 public:
  /// What it keeps starts at `prepacked_offset` in the kept memory.
  Gemm(const Problem& problem, const Contraction& contraction, int64_t prepacked_offset)
      : loops_(loops_for(problem)),
        type_(compute_type(problem.outputs[0].dtype)),
        converts_(problem.prologues[0].expr.dtype() != type_),
        left_buffer_(contraction.left_stage),
        right_buffer_(contraction.right_stage),
        left_(contraction, contraction.left, problem.prologues[left_buffer_].inputs[0].layout),
        right_(contraction, contraction.right, problem.prologues[right_buffer_].inputs[0].layout),
        result_(contraction, contraction.result, problem.outputs[0].layout),
        batches_(contraction.size(Role::batch)),
        rows_(contraction.size(Role::row), most_rows, 6),
        columns_(contraction.size(Role::column), most_columns, loops_.column_multiple),
        depth_(contraction.size(Role::k), most_depth_bytes / size_of(type_), 1),
        blocks_(batches_ * columns_.blocks * rows_.blocks),
        parts_(std::clamp<int64_t>(enough_tasks / blocks_, 1, ceil_div(depth_.blocks, 2))),
        packs_left_by_rows_(left_.copy_cycles(Role::k) <= left_.copy_cycles(Role::row)),
        prepacked_offset_(prepacked_offset) {
    const Stage& right = problem.prologues[right_buffer_];
    const int64_t packed = batches_ * columns_.blocks * depth_.blocks * right_block_bytes();
    // Windows that overlap, or a matrix that a batch shares, would be many times their own size.
    const bool is_compact =
        packed <= 2 * distinct_elements(right.inputs[0].layout) * size_of(type_) &&
        std::ranges::none_of(contraction.right, &Coordinate::can_leave);
    if (!right.is_invariant || !is_compact) return;
    prepacked_bytes_ = packed;
    Key key;
    key.add(right_buffer_, type_, columns_.size, depth_.size, prepacked_offset);
    const std::vector<int64_t> strides = loop_strides(contraction.right, right.inputs[0].layout);
    for (size_t loop = 0; loop < strides.size(); ++loop) {
      const auto [role, size] = contraction.loops[loop];
      if (role != Role::row && size > 1) key.add(role, size, strides[loop]);
    }
    for (const Coordinate& coordinate : contraction.right) key.add(coordinate.start);
    prepacked_key_ = key.bytes();
  }

  const std::string& prepacked_key() const { return prepacked_key_; }
  int64_t prepacked_bytes() const { return prepacked_bytes_; }

  /// Packs all of a loop-invariant right operand, ahead of the runs that use it.
  void refresh(std::span<const Buffer> buffers) const {
    const int64_t blocks = prepacked_bytes_ / right_block_bytes();
    parallel_for(blocks, static_cast<double>(prepacked_bytes_), [&](int64_t first, int64_t last) {
      BlockTables tables;
      for (int64_t block = first; block < last; ++block) {
        const int64_t strip = block / depth_.blocks;
        void* lines = kept_block(buffers, block);
        std::memset(lines, 0, right_block_bytes());
        loops_.pack(lines, pitch(columns_.size), buffers[right_buffer_].address(),
                    right_.block(strip / columns_.blocks, Role::k, depth_[block % depth_.blocks],
                                 Role::column, columns_[strip % columns_.blocks], tables));
      }
    });
  }

  /// About how long it takes.
  double cycles() const {
    const double rows = rows_.length;
    const double columns = columns_.length;
    const double depth = depth_.length;
    const double left_cycles = left_.copy_cycles(packs_left_by_rows_ ? Role::k : Role::row);
    return batches_ * (rows * depth * ceil_div(columns_.length, loops_.column_multiple) +
                       rows * depth * columns_.blocks * left_cycles +
                       columns * depth * (depth_.blocks > 1 ? rows_.blocks : 1) *
                           (prepacked_bytes_ > 0 ? 0 : right_.copy_cycles(Role::column)) +
                       rows * columns * result_.copy_cycles(Role::column));
  }

  void run(std::span<const Buffer> buffers) const {
    if (parts_ > 1) return run_in_parts(buffers);
    parallel_for(blocks_, cycles(), [&](int64_t first, int64_t last) {
      Worker worker(*this, buffers);
      Scratch product(product_bytes());
      for (int64_t block = first; block < last; ++block) {
        worker.multiply(product.data(), block, 0, depth_.blocks);
        worker.write(product.data(), block);
      }
    });
  }

 private:
  /// Multiplies blocks on one thread.
  class Worker {
   public:
    Worker(const Gemm& gemm, std::span<const Buffer> buffers)
        : gemm_(gemm),
          buffers_(buffers),
          left_pitch_(gemm.pitch(gemm.packs_left_by_rows_ ? gemm.depth_.size : gemm.rows_.size)),
          right_pitch_(gemm.pitch(gemm.columns_.size)),
          left_(gemm.bytes(gemm.packs_left_by_rows_ ? gemm.rows_.size : gemm.depth_.size,
                           left_pitch_)),
          right_(gemm.bytes(gemm.depth_.size, right_pitch_)) {
      // The columns past the last are multiplied too, and stray subnormals there would be slow.
      if (gemm.columns_.length % gemm.loops_.column_multiple != 0) {
        std::memset(right_.data(), 0, gemm.bytes(gemm.depth_.size, right_pitch_));
      }
    }

    /// Sums the blocks of depth from `first` up to `last` for one block of the result.
    void multiply(std::byte* product, int64_t block, int64_t first, int64_t last) {
      const auto [batch, rows, columns] = gemm_.locate(block);
      for (int64_t step = first; step < last; ++step) {
        const Span depth = gemm_.depth_[step];
        const simd::Matrix right =
            gemm_.prepacked_bytes_ > 0
                ? simd::Matrix{gemm_.kept_block(
                                   buffers_,
                                   block / gemm_.rows_.blocks * gemm_.depth_.blocks + step),
                               right_pitch_, 1}
                : pack_right(batch, depth, columns);
        gemm_.loops_.multiply({product, gemm_.columns_.size, 1}, pack_left(batch, rows, depth),
                              right, rows.count, columns.count, depth.count, step > first);
      }
    }

    void write(const std::byte* product, int64_t block) {
      const auto [batch, rows, columns] = gemm_.locate(block);
      gemm_.loops_.unpack(
          product, gemm_.columns_.size, buffers_[2].address(),
          gemm_.result_.block(batch, Role::row, rows, Role::column, columns, tables_));
    }

   private:
    /// The block where it lies, if it needs no conversion and its lines are at most so far apart.
    std::optional<simd::Matrix> in_place(int buffer, const simd::Block& block,
                                         int64_t most_pitch) const {
      if (gemm_.converts_ || !block.bounds.empty() || block.lines.size() != 1 ||
          block.runs.size() != 1 || block.step.position != 1 ||
          std::abs(block.line_step.position) > most_pitch) {
        return std::nullopt;
      }
      const int64_t first = block.lines[0].start.position + block.runs[0].start.position;
      return {{(buffers_[buffer] + first * size_of(gemm_.type_)).address(),
               block.line_step.position, 1}};
    }

    simd::Matrix pack_left(int64_t batch, Span rows, Span depth) {
      const bool by_rows = gemm_.packs_left_by_rows_;
      const simd::Block block =
          by_rows ? gemm_.left_.block(batch, Role::row, rows, Role::k, depth, tables_)
                  : gemm_.left_.block(batch, Role::k, depth, Role::row, rows, tables_);
      // Only a few rows are in use at a time, so it does not matter how far apart they are.
      std::optional<simd::Matrix> lines =
          in_place(gemm_.left_buffer_, block, by_rows ? INT64_MAX : most_columns);
      if (!lines) {
        gemm_.loops_.pack(left_.data(), left_pitch_, buffers_[gemm_.left_buffer_].address(), block);
        lines = {left_.data(), left_pitch_, 1};
      }
      if (!by_rows) std::swap(lines->row_stride, lines->column_stride);
      return *lines;
    }

    simd::Matrix pack_right(int64_t batch, Span depth, Span columns) {
      if (const std::tuple wanted{batch, depth, columns}; packed_right_ != wanted) {
        const simd::Block block =
            gemm_.right_.block(batch, Role::k, depth, Role::column, columns, tables_);
        const auto lines = in_place(gemm_.right_buffer_, block, most_columns);
        if (lines && columns.count % gemm_.loops_.column_multiple == 0) return *lines;
        gemm_.loops_.pack(right_.data(), right_pitch_, buffers_[gemm_.right_buffer_].address(),
                          block);
        packed_right_ = wanted;
      }
      return {right_.data(), right_pitch_, 1};
    }

    const Gemm& gemm_;
    std::span<const Buffer> buffers_;
    int64_t left_pitch_, right_pitch_;
    Scratch left_, right_;
    BlockTables tables_;
    std::tuple<int64_t, Span, Span> packed_right_ = {-1, {}, {}};
  };

  void run_in_parts(std::span<const Buffer> buffers) const {
    Scratch products(blocks_ * parts_ * product_bytes());
    const auto product = [&](int64_t task) { return products.data() + task * product_bytes(); };
    parallel_for(blocks_ * parts_, cycles(), [&](int64_t first, int64_t last) {
      Worker worker(*this, buffers);
      for (int64_t task = first; task < last; ++task) {
        const int64_t part = task % parts_;
        worker.multiply(product(task), task / parts_, part * depth_.blocks / parts_,
                        (part + 1) * depth_.blocks / parts_);
      }
    });
    const simd::MapLoop add = simd::operation_loop(ScalarOp::add, type_);
    parallel_for(blocks_, cycles(), [&](int64_t first, int64_t last) {
      Worker worker(*this, buffers);
      for (int64_t block = first; block < last; ++block) {
        std::byte* total = product(block * parts_);
        for (int64_t part = 1; part < parts_; ++part) {
          const simd::Lanes terms[] = {{total}, {product(block * parts_ + part)}};
          add(total, terms, rows_[block % rows_.blocks].count * columns_.size);
        }
        worker.write(total, block);
      }
    });
  }

  /// A block's batch, rows and columns. Neighbours share their columns, and so a packed operand.
  std::tuple<int64_t, Span, Span> locate(int64_t block) const {
    const int64_t strip = block / rows_.blocks;
    return {strip / columns_.blocks, rows_[block % rows_.blocks],
            columns_[strip % columns_.blocks]};
  }

  /// An odd number of cache lines, so that the lines of a block spread over the cache's sets.
  int64_t pitch(int64_t elements) const {
    const int64_t per_line = cache_line / size_of(type_);
    return (ceil_div(elements, per_line) | 1) * per_line;
  }

  int64_t bytes(int64_t lines, int64_t pitch) const { return lines * pitch * size_of(type_); }
  int64_t right_block_bytes() const { return bytes(depth_.size, pitch(columns_.size)); }
  void* kept_block(std::span<const Buffer> buffers, int64_t block) const {
    return (buffers.back() + (prepacked_offset_ + block * right_block_bytes())).address();
  }
  int64_t product_bytes() const { return bytes(rows_.size, columns_.size); }

  simd::GemmLoops loops_;
  DType type_;
  bool converts_;  ///< The operands are not of that type.
  int left_buffer_, right_buffer_;
  MatrixView left_, right_, result_;
  int64_t batches_;
  Cut rows_, columns_, depth_;
  int64_t blocks_;  ///< Of the result.
  int64_t parts_;   ///< Tasks for each of those.
  bool packs_left_by_rows_;
  int64_t prepacked_offset_, prepacked_bytes_ = 0;
  std::string prepacked_key_;
};

class ContractionKernel final : public Runnable {
 public:
  explicit ContractionKernel(const Problem& problem) {
    for (const Contraction& contraction : contractions_of(problem)) {
      const Gemm plain(problem, contraction, prepacked_bytes_);
      const Gemm flipped(problem, transposed(contraction), prepacked_bytes_);
      gemms_.push_back(flipped.cycles() < plain.cycles() ? flipped : plain);
      prepacked_bytes_ += gemms_.back().prepacked_bytes();
    }
  }

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    for (const Gemm& gemm : gemms_) gemm.run(buffers);
  }

  int64_t prepacked_bytes() const override { return prepacked_bytes_; }
  std::string prepacked_key() const override {
    std::string key = "ferry:gemm";
    for (const Gemm& gemm : gemms_) key += gemm.prepacked_key();
    return key;
  }
  void refresh(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    for (const Gemm& gemm : gemms_) gemm.refresh(buffers);
  }

 private:
  std::vector<Gemm> gemms_;
  int64_t prepacked_bytes_ = 0;
};

}  // namespace

RunnablePtr contraction_kernel(const Problem& problem) {
  return std::make_shared<ContractionKernel>(problem);
}

}  // namespace ferry::core::cpu
