#include "base/parallel.hpp"
#include "cpu/evaluator.hpp"
#include "cpu/kernels.hpp"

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

}  // namespace

RunnablePtr elementwise_kernel(const Problem& problem) {
  const Problem merged = with_merged_axes(problem);
  const Shape& shape = merged.store.shape;
  const Tiling tiling(shape, tile_of(shape, tile_capacity));
  return std::make_shared<ElementwiseKernel>(
      compile_stage(merged.store, merged.outputs, tiling, 0));
}

}  // namespace ferry::core::cpu
