#include "backends/cpu/gemm/epilogue.hpp"

namespace ferry::core::cpu {
namespace {

bool only_stores(const Problem& problem) { return problem.epilogue.expr.is_just(ScalarOp::root); }

/// An operand of the result's shape as [batch, rows, columns], if strides can say that.
std::optional<Layout> as_matrices(const Contraction& contraction, const Layout& layout) {
  const std::vector<int64_t> strides = loop_strides(contraction.result, layout);
  Layout matrices{{1, 1, 1}, {0, 0, 0}, layout.offset};
  for (int axis = 0; axis < layout.rank(); ++axis)
    matrices.offset += contraction.result[axis].start * layout.strides[axis];
  for (size_t loop = strides.size(); loop-- > 0;) {
    const auto [role, size] = contraction.loops[loop];
    if (role == Role::k || size == 1) continue;
    const int axis = static_cast<int>(role);
    if (matrices.shape[axis] == 1) matrices.strides[axis] = strides[loop];
    if (strides[loop] != matrices.strides[axis] * matrices.shape[axis]) return std::nullopt;
    matrices.shape[axis] *= size;
  }
  return matrices;
}

/// A multiple of the microkernel's rows that divides a block's.
int64_t rows_in_tile(int64_t width) {
  int64_t rows = simd::microkernel_rows;
  while (rows < most_block_rows / 3 && 2 * rows * width <= tile_capacity) rows *= 2;
  return rows;
}

}  // namespace

bool Epilogue::is_possible(const Problem& problem, const Contraction& contraction) {
  const auto is_even = [&](const Operand& operand) {
    return as_matrices(contraction, operand.layout).has_value();
  };
  return only_stores(problem) || (std::ranges::all_of(problem.epilogue.inputs, is_even) &&
                                  std::ranges::all_of(problem.outputs, is_even));
}

Epilogue::Epilogue(const Problem& problem, const Contraction& contraction, const Panels& panels)
    : panels_(panels),
      rows_(contraction.size(Role::row)),

      tile_rows_(rows_in_tile(panels.width())),
      output_buffer_(problem.first_output()),
      sum_size_(size_of(compute_type(problem.root_dtype()))) {
  if (only_stores(problem)) {
    const Operand& result = problem.outputs[0];
    direct_ = as_matrices(contraction, result.layout);
    if (direct_ && direct_->strides[2] == 1 && result.dtype == compute_type(result.dtype) &&
        panels.columns() * sum_size_ % cache_line == 0) {
      return;
    }
    direct_.reset();
    result_.emplace(contraction, contraction.result, problem.outputs[0].layout);
    unpack_ = simd::unpack_loop(problem.outputs[0].dtype);
    return;
  }
  const int64_t whole = panels.columns() / panels.width(), rest = panels.columns() % panels.width();
  whole_ = program_for(problem, contraction, 0, whole, panels.width());
  if (rest > 0) narrow_ = program_for(problem, contraction, panels.columns() - rest, 1, rest);
}

// Over [batch, panels, rows, width], so that what varies only by column is worked out once a panel.
Program Epilogue::program_for(const Problem& problem, const Contraction& contraction,
                              int64_t first_column, int64_t panels, int64_t width) const {
  Stage stage = problem.epilogue;
  stage.shape = {contraction.size(Role::batch), panels, rows_, width};
  std::vector<Operand> outputs = problem.outputs;
  for (std::vector<Operand>* operands : {&stage.inputs, &outputs}) {
    for (Operand& operand : *operands) {
      const Layout matrices = as_matrices(contraction, operand.layout).value();
      const int64_t step = matrices.strides[2];
      operand.layout = {stage.shape,
                        {matrices.strides[0], panels > 1 ? width * step : 0, matrices.strides[1],
                         width > 1 ? step : 0},
                        matrices.offset + first_column * step};
    }
  }
  Program program =
      compile_stage(stage, outputs, {stage.shape, {1, 1, std::min(tile_rows_, rows_), width}},
                    problem.first_buffer(problem.prologues.size()));
  program.fewest_loops_to_prefetch = 1;
  return program;
}

Epilogue::Writer::Writer(const Epilogue& epilogue, std::span<const Buffer> buffers)
    : epilogue_(epilogue), buffers_(buffers) {
  if (epilogue.whole_) whole_.emplace(*epilogue.whole_, buffers);
  if (epilogue.narrow_) narrow_.emplace(*epilogue.narrow_, buffers);
}

simd::Sums Epilogue::Writer::tile(int64_t batch, int64_t panel, int64_t row) {
  const Span columns = epilogue_.panels_[panel];
  if (!epilogue_.direct_) return {tile_, columns.count};
  const auto& [shape, strides, offset] = *epilogue_.direct_;
  const int64_t position = offset + batch * strides[0] + row * strides[1] + columns.first;
  return {(buffers_[epilogue_.output_buffer_] + position * epilogue_.sum_size_).address(),
          strides[1]};
}

void Epilogue::Writer::finish(int64_t batch, int64_t panel, Span rows) {
  if (epilogue_.direct_) return;
  const Span columns = epilogue_.panels_[panel];
  if (epilogue_.result_) {
    return epilogue_.unpack_(
        tile_, columns.count, buffers_[epilogue_.output_buffer_].address(),
        epilogue_.result_->block(batch, Role::row, rows, Role::column, columns, tables_));
  }
  const bool is_whole = columns.count == epilogue_.panels_.width();
  const Shape& grid = (is_whole ? epilogue_.whole_ : epilogue_.narrow_)->tiling.grid;
  const int64_t strip = batch * grid[1] + (is_whole ? panel : 0);
  void* sums = tile_;
  (is_whole ? whole_ : narrow_)
      ->evaluate(strip * grid[2] + rows.first / epilogue_.tile_rows_, &sums);
}

}  // namespace ferry::core::cpu
