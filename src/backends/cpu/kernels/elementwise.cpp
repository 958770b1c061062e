#include <algorithm>

#include "backends/cpu/evaluator.hpp"
#include "backends/cpu/kernels/kernels.hpp"
#include "base/parallel.hpp"

namespace ferry::core::cpu {
namespace {

class ElementwiseKernel final : public Runnable {
 public:
  explicit ElementwiseKernel(Program program) : program_(std::move(program)) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    const int64_t tiles = program_.tiling.tiles;
    parallel_for(tiles, tiles * program_.cycles(), [&](int64_t first, int64_t last) {
      Evaluator evaluator(program_, buffers);
      for (int64_t tile = first; tile < last; ++tile) evaluator.evaluate(tile);
    });
  }

 private:
  Program program_;
};

/// An input that is contiguous along another axis than the output gets tiles that span both, so
/// that each cache line of it is fetched once.
Shape tile_for(const Stage& stage) {
  const Shape& shape = stage.shape;
  const Shape plain = tile_of(shape, tile_capacity);
  const Operand* leader = dominant_operand(stage.inputs);
  if (leader == nullptr) return plain;
  const int last = shape.rank() - 1;
  const Strides& strides = leader->layout.strides;
  const int across = std::find(strides.begin(), strides.end(), 1) - strides.begin();
  constexpr int64_t per_line = 16;
  if (across >= last || strides[last] == 0 || plain[across] >= std::min(per_line, shape[across])) {
    return plain;
  }
  // Only the outer of the two axes may be left with a short tile.
  int64_t width = std::min(shape[last], tile_capacity / per_line);
  while (shape[last] % width != 0) --width;
  Shape tile = repeated(shape.rank(), 1);
  tile[last] = width;
  tile[across] = std::min(shape[across], tile_capacity / width);
  return width >= 4 && tile.elements() >= tile_capacity / 8 ? tile : plain;
}

}  // namespace

RunnablePtr elementwise_kernel(const Problem& problem) {
  const Problem merged = with_merged_axes(problem);
  const Tiling tiling(merged.epilogue.shape, tile_for(merged.epilogue));
  return std::make_shared<ElementwiseKernel>(
      compile_stage(merged.epilogue, merged.outputs, tiling, 0));
}

}  // namespace ferry::core::cpu
