#include "backends/cpu/evaluator.hpp"

#include <algorithm>

namespace ferry::core::cpu {

Evaluator::Evaluator(const Program& program, std::span<const Buffer> buffers)
    : program_(program),
      buffers_(buffers),
      scratch_(program.scratch_bytes + std::ssize(program.steps) * sizeof(void*)),
      values_(reinterpret_cast<const void**>(scratch_.data() + program.scratch_bytes)),
      masks_(program.masks.data()) {}

/// Returns the lowest level whose values are now out of date.
int Evaluator::move_to(int64_t tile) {
  const Shape& grid = program_.tiling.grid;
  const bool is_next = tile_ >= 0 && tile == tile_ + 1;
  tile_ = tile;
  int axis = grid.rank() - 1;
  if (is_next) {
    for (; ++index_[axis] == grid[axis]; --axis) index_[axis] = 0;
    return axis + 1;
  }
  for (; axis >= 0; --axis) {
    index_[axis] = tile == 0 ? 0 : tile % grid[axis];
    if (tile != 0) tile /= grid[axis];
  }
  return 0;
}

std::byte* Evaluator::address(const Transfer& transfer, DType dtype) const {
  return static_cast<std::byte*>(buffers_[transfer.buffer].address()) +
         transfer.access.position(index_) * size_of(dtype);
}

void Evaluator::move(const Transfer& transfer, const void* lanes, int64_t count) const {
  void* buffer = transfer.buffer >= 0 ? buffers_[transfer.buffer].address() : nullptr;
  transfer.loop(const_cast<void*>(lanes), buffer, transfer.access.position(index_),
                transfer.access.runs(), count);
}

int64_t Evaluator::evaluate(int64_t tile, void* const* roots) {
  const Tiling& tiling = program_.tiling;
  const int first_step = program_.first_step_of_level[move_to(tile)];
  const int ragged = tiling.ragged_axis;
  const bool is_at_edge = ragged >= 0 && index_[ragged] == tiling.grid[ragged] - 1;
  const int64_t lanes = is_at_edge ? tiling.edge_lanes : tiling.lanes;

  const int steps = static_cast<int>(program_.steps.size());
  Prefetcher prefetcher;
  if (!program_.streams.empty()) {
    const int loops = std::count_if(program_.steps.begin() + first_step, program_.steps.end(),
                                    [](const Step& step) { return step.has_loop(); });
    if (loops >= program_.fewest_loops_to_prefetch)
      prefetcher.aim(program_.streams, buffers_, tiling.grid, index_, loops);
  }
  for (int number = first_step; number < steps; ++number) {
    const Step& step = program_.steps[number];
    if (step.has_loop()) prefetcher.fetch_portion();
    // A value that is kept for later tiles needs all its lanes, even if this tile is short.
    const int64_t count = step.level > ragged ? std::min(step.period, lanes) : step.period;
    const void* data = scratch_.data() + step.place;
    if (number == steps - 1 && program_.writes_directly) {
      data = address(program_.outputs[0], step.type);
    }
    switch (step.kind) {
      case Step::Kind::constant: data = program_.constants[step.source].lanes; break;
      case Step::Kind::root: data = roots[step.source]; break;
      case Step::Kind::borrow: data = address(program_.transfers[step.source], step.type); break;
      case Step::Kind::load: move(program_.transfers[step.source], data, count); break;
      case Step::Kind::map: {
        for (int i = 0; i < step.arity; ++i) arguments_[i] = lanes_of(step.arguments[i]);
        if (step.loop != nullptr) {
          step.loop(const_cast<void*>(data), arguments_, count);
        } else {
          program_.chain(const_cast<void*>(data), arguments_, count, step.links);
        }
      }
    }
    values_[number] = data;
  }
  if (program_.writes_directly) return lanes;
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    move(program_.outputs[i], result(i).data, lanes);
  }
  return lanes;
}

}  // namespace ferry::core::cpu
