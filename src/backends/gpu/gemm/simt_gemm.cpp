#include "backends/gpu/gemm/simt_gemm.hpp"

#include "backends/gpu/codegen/elements.hpp"

namespace ferry::core::gpu {
namespace {

// A thread's rows, and its columns, come in runs of this many, which it reads as one vector.
constexpr int run = 4;

/// One operand's tile in shared memory, as [2 buffers][K][outer].
class StagedFactor {
 public:
  StagedFactor(const Block& block, Role role, const SimtShape& shape)
      : reader_(block, role, shape.threads(), run),
        dtype_(compute_type(block.tiling.gemm.dtype)),
        outers_(role == Role::row ? shape.tile.rows : shape.tile.columns),
        own_outers_(role == Role::row ? shape.thread_rows : shape.thread_columns),
        // The padding spreads a transposing store over the banks.
        pitch_(outers_ + run),
        buffer_size_(pitch_ * shape.tile.k),
        memory_(Kernel::current().allocate_shared(2 * buffer_size_ * size_of(dtype_))) {
    const int across = shape.tile.columns / shape.thread_columns;
    first_outer_ = (role == Role::row ? thread_index() / across : thread_index() % across) * run;
  }

  /// The thread's `i`-th row or column within the tile.
  Value outer(int i) const {
    return first_outer_ + (i / run * (outers_ * run / own_outers_) + i % run);
  }

  LaneValues fetch(Value step) const {
    LaneValues pieces;
    for (const auto& [position, guard] : reader_.sources(step)) {
      pieces.push_back(reader_.code().evaluate_or_zero(position, guard));
    }
    return pieces;
  }

  void stage(const LaneValues& fetched, Value buffer) const {
    for (size_t i = 0; i < fetched.size(); ++i) {
      const OperandLoader::Piece& piece = reader_.pieces()[i];
      const Value first = buffer * buffer_size_ + piece.k * pitch_ + piece.outer;
      if (!reader_.is_k_major()) {
        store_elements(memory_, first, dtype_, fetched[i], piece.is_in_tile);
        continue;
      }
      for (int lane = 0; lane < reader_.width(); ++lane) {
        store_elements(memory_, first + lane * pitch_, dtype_, {fetched[i][lane]},
                       piece.is_in_tile);
      }
    }
  }

  /// The thread's elements at one K.
  Values own(Value buffer, Value k) const {
    Values values;
    for (int i = 0; i < own_outers_; i += run) {
      const Value first = buffer * buffer_size_ + outer(i) + k * pitch_;
      for (const Value& value : load_elements(memory_, first, dtype_, run, true))
        values.push_back(value);
    }
    return values;
  }

 private:
  OperandLoader reader_;
  DType dtype_;
  int outers_, own_outers_, pitch_, buffer_size_;
  Region memory_;
  Value first_outer_;
};

void print_kernel(const Tiling& tiling, const SimtShape& shape, std::optional<Region> partials) {
  const Block block(tiling, block_index());
  const StagedFactor left(block, Role::row, shape);
  const StagedFactor right(block, Role::column, shape);
  const Variables sums(Values(static_cast<size_t>(shape.thread_rows * shape.thread_columns),
                              convert(0, type_for(tiling.gemm.dtype))));
  // A CPU's OpenCL compiler is slow on long kernels, and gains nothing from them.
  const int unrolled = Kernel::current().target().compiles_slowly ? 1 : shape.tile.k;

  left.stage(left.fetch(0), 0);
  right.stage(right.fetch(0), 0);
  loop(0, block.steps, 1, [&](Value step) {
    const Value buffer = convert(step, Type::i32) & 1;
    shared_barrier();
    // The next step's loads are in flight while this one is multiplied.
    const LaneValues next_left = left.fetch(step + 1);
    const LaneValues next_right = right.fetch(step + 1);
    loop(0, shape.tile.k, unrolled, [&](Value first) {
      Values totals = sums.get();
      for (int k = 0; k < unrolled; ++k) {
        const Values a = left.own(buffer, first + k);
        const Values b = right.own(buffer, first + k);
        for (size_t i = 0; i < totals.size(); ++i)
          totals[i] = multiply_add(a[i / b.size()], b[i % b.size()], totals[i]);
      }
      sums.set(totals);
    });
    left.stage(next_left, buffer ^ 1);
    right.stage(next_right, buffer ^ 1);
  });

  const Lanes lanes = tiling.result_lanes(run);
  const EpilogueWriter writer(block, lanes, partials);
  const Values totals = sums.get();
  std::vector<EpilogueWriter::Line> columns;
  for (int j = 0; j < shape.thread_columns; j += lanes.width)
    columns.push_back(writer.column(right.outer(j)));
  auto next = totals.begin();
  for (int i = 0; i < shape.thread_rows; ++i) {
    const EpilogueWriter::Line row = writer.row(left.outer(i));
    for (const EpilogueWriter::Line& column : columns) {
      writer.write(row, column, writer.fetch(row, column), Values(next, next + lanes.width));
      next += lanes.width;
    }
  }
}

}  // namespace

void add_simt_gemm(Assembly& assembly, const Gemm& gemm, const SimtShape& shape, int64_t split_k) {
  const Tiling tiling(gemm, shape.tile, split_k);
  add_tiled_kernels(assembly, tiling, Grid(tiling, tiling.tiles(), nullptr), "simt_gemm",
                    shape.threads(),
                    [&](const Grid& grid) { print_kernel(tiling, shape, grid.partials); });
}

}  // namespace ferry::core::gpu
