#include "backends/cpu/simd/blockwise.hpp"

#include <cstring>

#include "backends/cpu/gemm/epilogue.hpp"
#include "backends/cpu/gemm/products.hpp"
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

class BlockwiseKernel final : public Runnable {
 public:
  BlockwiseKernel(const Problem& problem, const Contraction& contraction)
      : format_(format_of(problem)),
        panels_(problem.epilogue.shape[1], panel_width),
        epilogue_(problem, contraction, panels_),
        rows_(problem.epilogue.shape[0]),
        prepacks_(std::all_of(problem.prologues.begin() + codes, problem.prologues.end(),
                              [](const Stage& stage) { return stage.is_invariant; })) {
    for (const Stage& prologue : problem.prologues) inputs_.push_back(prologue.inputs[0]);
  }

  int64_t workspace_bytes() const override { return rows_ * format_.row_bytes(); }
  int64_t prepacked_bytes() const override {
    return prepacks_ ? panels_.count() * panel_bytes() : 0;
  }
  std::string prepacked_key() const override { return "ferry:blockwise"; }

  void refresh(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    if (!prepacks_) return;
    parallel_for(panels_.count(), static_cast<double>(prepacked_bytes()),
                 [&](int64_t first, int64_t last) {
                   for (int64_t panel = first; panel < last; ++panel)
                     pack(prepacked(buffers, panel), buffers, panel);
                 });
  }

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    auto* left = static_cast<std::byte*>(workspace.address());
    parallel_for(rows_, static_cast<double>(workspace_bytes()), [&](int64_t first, int64_t last) {
      std::vector<float> line(format_.blocks * format_.block_size);
      for (int64_t row = first; row < last; ++row) {
        const int64_t depth = inputs_[x].shape()[1];
        read(line.data(), buffers, x, row * inputs_[x].layout.strides[0], 1, depth);
        std::fill(line.begin() + depth, line.end(), 0);
        loops_.prepare(format_, left + row * format_.row_bytes(), line.data());
      }
    });
    const int64_t tile_rows = epilogue_.tile_rows();
    const RowCut cut(rows_, tile_rows, panels_, 1);
    const double cycles =
        static_cast<double>(workspace_bytes()) * static_cast<double>(panels_.columns()) / 32;
    parallel_for(cut.blocks() * panels_.count(), cycles, [&](int64_t first, int64_t last) {
      Epilogue::Writer writer(epilogue_, buffers);
      Scratch packed(prepacks_ ? 0 : panel_bytes());
      for (int64_t task = first; task < last; ++task) {
        const int64_t panel = task % panels_.count();
        if (!prepacks_) pack(packed.data(), buffers, panel);
        const Span rows = cut[task / panels_.count()];
        for (int64_t row = rows.first; row < rows.first + rows.count; row += tile_rows) {
          const int64_t count = std::min(tile_rows, rows_ - row);
          const simd::Sums tile = writer.tile(0, panel, row);
          loops_.multiply(format_, left + row * format_.row_bytes(),
                          prepacks_ ? prepacked(buffers, panel) : packed.data(), tile, count,
                          panels_[panel].count);
          writer.finish(0, panel, {row, count});
        }
      }
    });
  }

 private:
  int64_t panel_bytes() const { return format_.blocks * format_.block_bytes(); }
  std::byte* prepacked(std::span<const Buffer> buffers, int64_t panel) const {
    return static_cast<std::byte*>(buffers.back().address()) + panel * panel_bytes();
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

  void pack(std::byte* to, std::span<const Buffer> buffers, int64_t panel) const {
    const Span columns = panels_[panel];
    if (columns.count < panel_width) std::memset(to, 0, panel_bytes());
    for (int64_t block = 0; block < format_.blocks; ++block, to += format_.block_bytes()) {
      const auto start = [&](int input) {
        const Strides& strides = inputs_[input].layout.strides;
        return columns.first * strides[0] + block * strides[1];
      };
      auto* line = reinterpret_cast<float*>(to);
      for (int input = scales; input < std::ssize(inputs_); ++input, line += panel_width)
        read(line, buffers, input, start(input), 0, columns.count);
      const Layout& layout = inputs_[codes].layout;
      const auto* from =
          static_cast<const std::byte*>(buffers[codes].address()) + layout.offset + start(codes);
      for (int64_t word = 0; word < format_.words(); ++word, line += panel_width) {
        for (int64_t i = 0; i < columns.count; ++i)
          std::memcpy(line + i, from + i * layout.strides[0] + word * sizeof(float), sizeof(float));
      }
    }
  }

  simd::BlockFormat format_;
  simd::BlockwiseLoops loops_ = simd::blockwise_loops(format_);
  Panels panels_;
  Epilogue epilogue_;
  std::vector<Operand> inputs_;
  int64_t rows_;
  bool prepacks_;
};

}  // namespace

RunnablePtr blockwise_kernel(const Problem& problem) {
  const Contraction contraction = contraction_for(problem);
  if (!Epilogue::is_possible(problem, contraction)) return nullptr;
  return std::make_shared<BlockwiseKernel>(problem, contraction);
}

}  // namespace ferry::core::cpu
