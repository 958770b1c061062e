#include "backends/cpu/simd/blockwise.hpp"

#include <bit>
#include <cstring>

#include "backends/cpu/gemm/epilogue.hpp"
#include "backends/cpu/gemm/products.hpp"
#include "backends/cpu/simd/packing.hpp"
#include "base/parallel.hpp"
#include "ir/quantised.hpp"

namespace ferry::core::cpu {
namespace {

using enum BlockwiseProduct::Input;

constexpr int64_t panel_width = simd::BlockFormat::panel_width;

Contraction contraction_for(Problem problem) {
  const Shape& shape = problem.prologues[x].shape;
  problem.root = Matmul{};
  problem.prologues[1].shape = {shape[1], problem.epilogue.shape[1]};
  return contractions_of(problem)[0];
}

simd::BlockFormat format_of(const Problem& problem) {
  const auto [bits, may_round] = BlockwiseProduct::of(std::get<Composite>(problem.root));
  const Shape& shape = problem.prologues[codes].shape;
  return {shape[2] * 8 / bits, shape[1], bits, may_round, problem.prologues.size() > zeros};
}

/// The weights are read as they lie, so that memory holds them once. A few rows take dot products
/// with them; more repay turning a panel's words on their side first.
class BlockwiseKernel final : public Runnable {
 public:
  BlockwiseKernel(const Problem& problem, const Contraction& contraction)
      : format_(format_of(problem)),
        panels_(problem.epilogue.shape[1], panel_width),
        epilogue_(problem, contraction, panels_),
        rows_(problem.epilogue.shape[0]),
        takes_dots_(rows_ <= most_rows_for_dots && format_.rounds && !format_.has_zeros &&
                    std::has_single_bit(static_cast<uint64_t>(format_.words()))) {
    for (const Stage& prologue : problem.prologues) inputs_.push_back(prologue.inputs[0]);
  }

  int64_t workspace_bytes() const override {
    return rows_ * (format_.row_bytes() + (takes_dots_ ? format_.planar_bytes() : 0));
  }

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    auto* planar = static_cast<std::byte*>(workspace.address());
    std::byte* left = planar + (takes_dots_ ? rows_ * format_.planar_bytes() : 0);
    parallel_for(rows_, static_cast<double>(workspace_bytes()), [&](int64_t first, int64_t last) {
      std::vector<float> line(format_.blocks * format_.block_size);
      for (int64_t row = first; row < last; ++row) {
        read(line.data(), buffers, x, row * inputs_[x].layout.strides[0], 1, inputs_[x].shape()[1]);
        loops_.prepare(format_, left + row * format_.row_bytes(), line.data());
        if (takes_dots_)
          loops_.make_planar(format_, planar + row * format_.planar_bytes(),
                             left + row * format_.row_bytes());
      }
    });
    const double weights =
        static_cast<double>(format_.blocks * format_.block_size * panels_.columns());
    if (takes_dots_) {
      return parallel_for(panels_.count(), weights / 8, [&](int64_t first, int64_t last) {
        take_dots(buffers, planar, first, last);
      });
    }
    const RowCut cut(rows_, epilogue_.tile_rows(), panels_, 1);
    parallel_for(cut.blocks() * panels_.count(), weights * static_cast<double>(rows_ + 4) / 32,
                 [&](int64_t first, int64_t last) { multiply(buffers, left, cut, first, last); });
  }

 private:
  static constexpr int64_t most_rows_for_dots = 3;

  const std::byte* codes_of(std::span<const Buffer> buffers, int64_t column) const {
    const Layout& layout = inputs_[codes].layout;
    return static_cast<const std::byte*>(buffers[codes].address()) + layout.offset +
           column * layout.strides[0];
  }

  /// Elements along one axis of an input, as f32.
  void read(float* to, std::span<const Buffer> buffers, int input, int64_t start, int axis,
            int64_t count) const {
    const auto& [dtype, layout, is_iota] = inputs_[input];
    simd::load_loop(dtype)(to, buffers[input].address(), layout.offset,
                           {&start, count, layout.strides[axis]}, count);
    if (is_floating(dtype)) return;
    const simd::Lanes integers = {to};
    simd::conversion_loop(DType::i32, DType::f32)(to, &integers, count);
  }

  /// The scales or zero points of some columns, as [columns, blocks].
  void read_by_block(float* to, std::span<const Buffer> buffers, int input, Span columns) const {
    const Strides& strides = inputs_[input].layout.strides;
    const int64_t together = strides[0] == format_.blocks * strides[1] ? columns.count : 1;
    for (int64_t column = 0; column < columns.count; column += together) {
      read(to + column * format_.blocks, buffers, input, (columns.first + column) * strides[0], 1,
           together * format_.blocks);
    }
  }

  /// They are read in bursts that are too short for the processor to foresee.
  void prefetch_scales(std::span<const Buffer> buffers, Span columns) const {
    const auto& [dtype, layout, is_iota] = inputs_[scales];
    if (layout.strides[1] != 1) return;
    const int64_t pitch = layout.strides[0] * size_of(dtype);
    const auto* first = static_cast<const std::byte*>(buffers[scales].address()) +
                        layout.offset * size_of(dtype) + columns.first * pitch;
    for (int64_t at = 0; at < columns.count * pitch; at += cache_line)
      __builtin_prefetch(first + at);
  }

  int64_t by_block_bytes() const { return (panel_width * format_.blocks + simd::block) * 4; }

  void take_dots(std::span<const Buffer> buffers, const std::byte* planar, int64_t first,
                 int64_t last) const {
    for (int64_t panel = first; panel < std::min(first + 2, last); ++panel)
      prefetch_scales(buffers, panels_[panel]);
    Epilogue::Writer writer(epilogue_, buffers);
    Scratch by_block(by_block_bytes());
    auto* own_scales = reinterpret_cast<float*>(by_block.data());
    for (int64_t panel = first; panel < last; ++panel) {
      const Span columns = panels_[panel];
      read_by_block(own_scales, buffers, scales, columns);
      if (panel + 2 < last) prefetch_scales(buffers, panels_[panel + 2]);
      for (int64_t top = 0; top < rows_; top += epilogue_.tile_rows()) {
        const int64_t count = std::min(epilogue_.tile_rows(), rows_ - top);
        const simd::Sums tile = writer.tile(0, panel, top);
        for (int64_t row = 0; row < count; ++row) {
          loops_.dots(format_, planar + (top + row) * format_.planar_bytes(),
                      codes_of(buffers, columns.first), own_scales,
                      static_cast<float*>(tile.data) + row * tile.pitch, columns.count);
        }
        writer.finish(0, panel, {top, count});
      }
    }
  }

  void multiply(std::span<const Buffer> buffers, const std::byte* left, const RowCut& cut,
                int64_t first, int64_t last) const {
    const int64_t tile_rows = epilogue_.tile_rows();
    Epilogue::Writer writer(epilogue_, buffers);
    Scratch packed(format_.panel_bytes()), by_block(by_block_bytes());
    for (int64_t task = first; task < last; ++task) {
      const int64_t panel = task / cut.blocks();
      if (task == first || task % cut.blocks() == 0)
        pack(packed.data(), reinterpret_cast<float*>(by_block.data()), buffers, panels_[panel]);
      const Span rows = cut[task % cut.blocks()];
      for (int64_t row = rows.first; row < rows.first + rows.count; row += tile_rows) {
        const int64_t count = std::min(tile_rows, rows_ - row);
        loops_.multiply(format_, left + row * format_.row_bytes(), packed.data(),
                        writer.tile(0, panel, row), count, panels_[panel].count);
        writer.finish(0, panel, {row, count});
      }
    }
  }

  void pack(std::byte* to, float* by_block, std::span<const Buffer> buffers, Span columns) const {
    if (columns.count < panel_width) std::memset(to, 0, format_.panel_bytes());
    const auto transpose = simd::packing_loops().transpose;
    const int64_t words = format_.blocks * format_.words();
    transpose(to, panel_width, codes_of(buffers, columns.first), words, columns.count, words);
    to += words * panel_width * sizeof(float);
    for (int input = scales; input < std::ssize(inputs_); ++input) {
      read_by_block(by_block, buffers, input, columns);
      transpose(to, panel_width, by_block, format_.blocks, columns.count, format_.blocks);
      to += format_.blocks * panel_width * sizeof(float);
    }
  }

  simd::BlockFormat format_;
  simd::BlockwiseLoops loops_ = simd::blockwise_loops(format_);
  Panels panels_;
  Epilogue epilogue_;
  std::vector<Operand> inputs_;
  int64_t rows_;
  bool takes_dots_;
};

}  // namespace

RunnablePtr blockwise_kernel(const Problem& problem) {
  const Contraction contraction = contraction_for(problem);
  if (!Epilogue::is_possible(problem, contraction)) return nullptr;
  return std::make_shared<BlockwiseKernel>(problem, contraction);
}

}  // namespace ferry::core::cpu
