#include "backends/cpu/gemm/gemm.hpp"

#include "base/parallel.hpp"
#include "ir/quantised.hpp"

namespace ferry::core::cpu {
namespace {

/// The panels whose partial sums wait in L2 for the next block of K.
constexpr int64_t panels_at_once = 4;
/// With fewer blocks of the result than this, a long K is split too.
constexpr int64_t enough_tasks = 32;

}  // namespace

/// Multiplies blocks on one thread.
class Gemm::Worker {
 public:
  Worker(const Gemm& gemm, const Epilogue& epilogue, std::span<const Buffer> buffers,
         int64_t most_rows)
      : gemm_(gemm),
        microkernel_(gemm.microkernel_),
        depth_(gemm.left_.depth()),
        panels_(gemm.right_.panels()),
        tile_rows_(epilogue.tile_rows()),
        left_zero_(microkernel_.sum == DType::i32
                       ? static_cast<const int32_t*>(
                             buffers[IntegerProduct::left_zero].address())[gemm.left_zero_offset_]
                       : 0),
        left_(gemm.left_, buffers, most_rows, left_zero_),
        right_(gemm.right_, buffers),
        writer_(epilogue, buffers) {}

  /// Sums some blocks of K for some rows and panels. `partial` has room for [panels, rows, a whole
  /// panel's width], and is left with the sums unless the blocks are all of K.
  void multiply(int64_t batch, Span rows, Span panels, Span blocks, std::byte* partial) {
    const int64_t end = blocks.first + blocks.count;
    for (int64_t block = blocks.first; block < end; ++block) {
      const simd::Factors left = left_.block(batch, rows, depth_[block]);
      has_row_terms_ = false;
      for (int64_t i = 0; i < panels.count; ++i) {
        const int64_t panel = panels.first + i;
        simd::Factors factors = left;
        const RightFactor::Slab slab = right_.slab(batch, panel, block);
        factors.right = factors.upcoming = slab.words;
        factors.right_pitch = slab.pitch;
        if (gemm_.is_depthwise_) {
          factors.left_offset = panels_[panel].first * size_of(microkernel_.left);
        } else if (gemm_.right_.prepacked_bytes() > 0) {
          const bool is_last = i + 1 == panels.count;
          look_ahead(factors, rows.count,
                     !is_last          ? right_.slab(batch, panel + 1, block)
                     : block + 1 < end ? right_.slab(batch, panels.first, block + 1)
                                       : right_.slab(batch, (panel + 1) % panels_.count(), 0));
        }
        if (microkernel_.sum == DType::i32) find_offsets(left, slab, batch, rows, panel, block);
        multiply_panel(factors, batch, rows, panel, partial + i * rows.count * row_bytes(),
                       block > blocks.first, block + 1 == end && blocks.count == depth_.blocks());
      }
    }
  }

  /// For sums that are whole.
  void finish(int64_t batch, Span rows, int64_t panel, std::byte* sums) {
    simd::Factors none{};
    for (int64_t row = 0; row < rows.count; row += tile_rows_) {
      const int64_t count = std::min(tile_rows_, rows.count - row);
      const simd::Sums tile = writer_.tile(batch, panel, rows.first + row);
      microkernel_.multiply(none, {sums + row * row_bytes(), panels_.pitch()}, tile, count,
                            panels_[panel].count);
      writer_.finish(batch, panel, {rows.first + row, count});
    }
  }

 private:
  int64_t row_bytes() const { return panels_.pitch() * microkernel_.word_size(); }

  /// Spreads the fetching of the next slab over the work on this one.
  static void look_ahead(simd::Factors& factors, int64_t rows, const RightFactor::Slab& next) {
    const int64_t steps = ceil_div(rows, simd::microkernel_rows) * factors.segments * factors.words;
    factors.upcoming = next.words;
    factors.upcoming_step = std::min(cache_line, ceil_div(next.bytes, std::max<int64_t>(steps, 1)));
  }

  void multiply_panel(simd::Factors factors, int64_t batch, Span rows, int64_t panel,
                      std::byte* partial, bool adds, bool finishes) {
    const int64_t columns = panels_[panel].count;
    for (int64_t row = 0; row < rows.count; row += tile_rows_, factors.left += tile_rows_) {
      const int64_t count = std::min(tile_rows_, rows.count - row);
      const simd::Sums kept = {partial + row * row_bytes(), panels_.pitch()};
      const simd::Sums to = finishes ? writer_.tile(batch, panel, rows.first + row) : kept;
      // Terms that are the same for all rows can be the sums' start.
      const bool has_terms = microkernel_.sum == DType::i32;
      const bool starts_with_terms = has_terms && !adds && !has_right_zeros_;
      const simd::Sums start = adds                ? kept
                               : starts_with_terms ? simd::Sums{column_terms_, 0}
                                                   : simd::Sums();
      microkernel_.multiply(factors, start, to, count, columns);
      if (has_terms && !starts_with_terms) {
        add_offsets_(to, count, columns, column_terms_, right_zeros_,
                     has_right_zeros_ ? row_terms_ + row : nullptr);
      }
      if (finishes) writer_.finish(batch, panel, {rows.first + row, count});
    }
  }

  /// The sum of (a - za) (b - zb) is that of a b, less za sum(b), plus zb (K za - sum(a)).
  void find_offsets(simd::Factors left, const RightFactor::Slab& slab, int64_t batch, Span rows,
                    int64_t panel, int64_t block) {
    for (int64_t i = 0; i < panels_[panel].count; ++i)
      column_terms_[i] = -left_zero_ * slab.column_sums[i];
    right_.zero_points(right_zeros_, batch, panel);
    has_right_zeros_ = std::any_of(right_zeros_, right_zeros_ + panels_[panel].count,
                                   [](int32_t zero) { return zero != 0; });
    if (!has_right_zeros_ || has_row_terms_) return;
    std::array<int8_t, cache_line> ones;
    ones.fill(1);
    left.right = left.upcoming = reinterpret_cast<const std::byte*>(ones.data());
    microkernel_.multiply(left, {}, {row_terms_, 1}, rows.count, 1);
    const int32_t whole = left_zero_ * static_cast<int32_t>(depth_[block].flat.count);
    for (int64_t row = 0; row < rows.count; ++row) row_terms_[row] = whole - row_terms_[row];
    has_row_terms_ = true;
  }

  const Gemm& gemm_;
  const simd::Microkernel& microkernel_;
  const DepthCut& depth_;
  const Panels& panels_;
  int64_t tile_rows_;
  int32_t left_zero_;
  LeftFactor::Reader left_;
  RightFactor::Reader right_;
  Epilogue::Writer writer_;

  simd::OffsetLoop add_offsets_ = simd::offset_loop();
  int32_t column_terms_[Panels::most_width], right_zeros_[Panels::most_width];
  int32_t row_terms_[most_block_rows + cache_line];
  bool has_right_zeros_ = false, has_row_terms_ = false;
};

Gemm::Gemm(const Problem& problem, const Contraction& contraction,
           const simd::Microkernel& microkernel, bool is_depthwise, int64_t offset)
    : microkernel_(microkernel),
      is_depthwise_(is_depthwise),
      left_(problem, contraction, microkernel, is_depthwise),
      right_(problem, contraction, microkernel, left_.depth(), offset),
      batches_(contraction.size(Role::batch)),
      rows_(contraction.size(Role::row)) {
  const int64_t panel_count = right_.panels().count(), all_columns = right_.panels().columns();
  if (microkernel.sum == DType::i32)
    left_zero_offset_ = problem.prologues[IntegerProduct::left_zero].inputs[0].layout.offset;
  const int64_t row_blocks = ceil_div(rows_, most_block_rows);
  // Weights have enough columns to share out, and the sums of a split take a pass of their own.
  if (!problem.prologues[contraction.right_stage].is_invariant) {
    splits_ = std::clamp<int64_t>(enough_tasks / (batches_ * row_blocks * panel_count), 1,
                                  ceil_div(left_.depth().blocks(), 2));
  }
  const double rows = rows_, columns = all_columns, depth = contraction.size(Role::k);
  // A lone vector of sums cannot keep the multipliers busy.
  const double vectors = std::max<double>(ceil_div(all_columns, microkernel.lanes), 1.5);
  const MatrixView result(contraction, contraction.result, problem.outputs[0].layout);
  cycles_ = batches_ * (rows * depth * vectors / 2 / microkernel.group +
                        rows * depth * ceil_div(panel_count, panels_at_once) * left_.cycles() +
                        columns * depth * (row_blocks * right_.cycles() + 0.1) +
                        rows * columns * result.copy_cycles(Role::column));
}

void Gemm::run(std::span<const Buffer> buffers, const Epilogue& epilogue) const {
  const int64_t across = right_.panels().count(), pitch = right_.panels().pitch();
  const int64_t row_bytes = pitch * microkernel_.word_size();
  const RowCut rows(rows_, epilogue.tile_rows(), right_.panels(), batches_ * splits_);
  const int64_t strips = batches_ * rows.blocks(), blocks = left_.depth().blocks();
  const int64_t panel_bytes = rows.largest() * row_bytes;
  // A task is one panel of one block of rows, for one split of K.
  const int64_t tasks = strips * across;
  Scratch split_sums(splits_ > 1 ? splits_ * tasks * panel_bytes : 0);
  const auto sums_of = [&](int64_t task) {
    const int64_t count = rows[task / across % rows.blocks()].count, panel = task % across;
    return split_sums.data() + (task - panel) * panel_bytes + panel * count * row_bytes;
  };
  parallel_for(splits_ * tasks, cycles_, [&](int64_t task, int64_t end) {
    Worker worker(*this, epilogue, buffers, rows.largest());
    Scratch partial(blocks > 1 && splits_ == 1 ? std::min(across, panels_at_once) * panel_bytes
                                               : 0);
    for (Span panels; task < end; task += panels.count) {
      const int64_t split = task / tasks, strip = task % tasks / across;
      panels = {task % across, std::min(across - task % across, end - task)};
      if (blocks > 1) panels.count = std::min(panels.count, panels_at_once);
      const int64_t first = split * blocks / splits_;
      worker.multiply(strip / rows.blocks(), rows[strip % rows.blocks()], panels,
                      {first, (split + 1) * blocks / splits_ - first},
                      splits_ > 1 ? sums_of(task) : partial.data());
    }
  });
  if (splits_ == 1) return;
  const simd::MapLoop add = simd::operation_loop(ScalarOp::add, microkernel_.sum);
  parallel_for(tasks, static_cast<double>(splits_ * tasks * panel_bytes) / 16,
               [&](int64_t first, int64_t last) {
                 Worker worker(*this, epilogue, buffers, rows.largest());
                 for (int64_t task = first; task < last; ++task) {
                   const Span span = rows[task / across % rows.blocks()];
                   for (int64_t split = 1; split < splits_; ++split) {
                     const simd::Lanes terms[] = {{sums_of(task)}, {sums_of(split * tasks + task)}};
                     add(sums_of(task), terms, span.count * pitch);
                   }
                   worker.finish(task / across / rows.blocks(), span, task % across, sums_of(task));
                 }
               });
}

}  // namespace ferry::core::cpu
