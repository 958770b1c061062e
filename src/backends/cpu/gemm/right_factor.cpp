#include "backends/cpu/gemm/right_factor.hpp"

#include <utility>

#include "base/parallel.hpp"
#include "ir/quantised.hpp"

namespace ferry::core::cpu {

RightFactor::RightFactor(const Problem& problem, const Contraction& contraction,
                         const simd::Microkernel& microkernel, const DepthCut& depth,
                         int64_t offset)
    : microkernel_(microkernel),
      factor_(contraction, contraction.right, problem, contraction.right_stage, microkernel.right,
              microkernel.group),
      depth_(depth),
      batches_(contraction.size(Role::batch)),
      panels_(Panels::of(contraction)),
      last_panel_(panels_.count() - 1),
      blocks_(depth.blocks()),
      offset_(offset) {
  const Stage& stage = problem.prologues[factor_.buffer];
  bool is_invariant = stage.is_invariant;
  if (microkernel.sum == DType::i32) {
    const Stage& zeros = problem.prologues[IntegerProduct::right_zero];
    zeros_.emplace(contraction, contraction.result, zeros.inputs[0].layout);
    is_invariant = is_invariant && (zeros.is_invariant || microkernel.right != DType::i32);
  }
  whole_ = slab_size(panels_.width());
  last_ = slab_size(panels_[last_panel_].count);
  matrix_bytes_ = (last_panel_ * whole_.bytes + last_.bytes) * blocks_;
  // Windows that overlap, or a matrix that a batch shares, would be many times their own size.
  constexpr int64_t negligible_bytes = 1 << 16;
  const Layout& layout = stage.inputs[0].layout;
  const int64_t bytes = round_up(batches_ * matrix_bytes_, cache_line);
  if (!is_invariant || factor_.view.has_bounds() ||
      bytes > 2 * distinct_elements(layout) * size_of(factor_.packed) + negligible_bytes) {
    return;
  }
  prepacked_bytes_ = bytes;
  Key key;
  key.add(factor_.buffer, factor_.packed, offset);
  depth.add_to(key);
  const std::vector<int64_t> strides = loop_strides(contraction.right, layout);
  for (size_t loop = 0; loop < strides.size(); ++loop) {
    const auto [role, size] = contraction.loops[loop];
    if (role != Role::row && size > 1) key.add(role, size, strides[loop]);
  }
  for (const Coordinate& coordinate : contraction.right) key.add(coordinate.start);
  prepacked_key_ = key.bytes();
}

RightFactor::SlabSize RightFactor::slab_size(int64_t columns) const {
  const int64_t pitch = round_up(columns, microkernel_.lanes);
  const int64_t words = ceil_div(depth_.largest(), microkernel_.group);
  return {pitch, header_bytes() + words * pitch * microkernel_.word_size()};
}

std::byte* RightFactor::prepacked(std::span<const Buffer> buffers, int64_t batch, int64_t panel,
                                  int64_t block) const {
  return static_cast<std::byte*>(buffers.back().address()) + offset_ + batch * matrix_bytes_ +
         panel * blocks_ * size_of_slab(0).bytes + block * size_of_slab(panel).bytes;
}

void RightFactor::prepack(std::span<const Buffer> buffers) const {
  if (prepacked_bytes_ == 0) return;
  const int64_t blocks = depth_.blocks(), panels = panels_.count();
  parallel_for(batches_ * panels * blocks, static_cast<double>(prepacked_bytes_),
               [&](int64_t first, int64_t last) {
                 Reader reader(*this, buffers);
                 for (int64_t slab = first; slab < last; ++slab) {
                   const int64_t batch = slab / blocks / panels, panel = slab / blocks % panels;
                   reader.pack(prepacked(buffers, batch, panel, slab % blocks), batch, panel,
                               slab % blocks);
                 }
               });
}

RightFactor::Reader::Reader(const RightFactor& right, std::span<const Buffer> buffers)
    : right_(right),
      buffers_(buffers),
      packer_(right.factor_, buffers),
      slab_(right.prepacked_bytes_ > 0 ? 0 : right.size_of_slab(0).bytes) {}

RightFactor::Slab RightFactor::Reader::slab(int64_t batch, int64_t panel, int64_t block) {
  std::byte* start = slab_.data();
  if (right_.prepacked_bytes_ > 0) {
    start = right_.prepacked(buffers_, batch, panel, block);
  } else if (const std::array wanted = {batch, panel, block};
             std::exchange(packed_, wanted) != wanted) {
    pack(start, batch, panel, block);
  }
  return {reinterpret_cast<const int32_t*>(start), start + right_.header_bytes(),
          right_.size_of_slab(panel).pitch,
          right_.size_of_slab(panel).bytes - right_.header_bytes()};
}

void RightFactor::Reader::pack(std::byte* to, int64_t batch, int64_t panel, int64_t block) {
  const Span depth = right_.depth_[block].flat;
  if (depth.count == 0) return;
  packer_.panel(to + right_.header_bytes(), right_.size_of_slab(panel).pitch, batch, depth,
                Role::column, right_.panels_[panel]);
  if (right_.zeros_) sum_columns(to, batch, panel, ceil_div(depth.count, right_.factor_.group));
}

void RightFactor::Reader::sum_columns(std::byte* slab, int64_t batch, int64_t panel,
                                      int64_t words) {
  const int64_t columns = right_.panels_[panel].count, pitch = right_.size_of_slab(panel).pitch;
  auto* sums = reinterpret_cast<int32_t*>(slab);
  int32_t* lines = sums + right_.panels_.pitch();
  if (right_.factor_.packed == DType::i8) {
    const std::vector<uint8_t> ones(4 * words, 1);
    const void* row = ones.data();
    simd::Factors factors{&row, 1, 1, words, 0, 4, lines, pitch, slab};
    return right_.microkernel_.multiply(factors, {}, {sums, right_.panels_.pitch()}, 1, columns);
  }
  // Widened weights have room for the difference from their zero points.
  int32_t zeros[Panels::most_width];
  read_zero_points(zeros, batch, panel);
  std::fill_n(sums, right_.panels_.pitch(), 0);
  for (int64_t word = 0; word < words; ++word, lines += pitch) {
    for (int64_t i = 0; i < columns; ++i) sums[i] += lines[i] -= zeros[i];
  }
}

void RightFactor::Reader::read_zero_points(int32_t* to, int64_t batch, int64_t panel) {
  simd::pack_loop(DType::i32, DType::i32)(
      to, 0, buffers_[IntegerProduct::right_zero].address(),
      right_.zeros_->block(batch, Role::row, {0, 1}, Role::column, right_.panels_[panel], tables_),
      0);
}

void RightFactor::Reader::zero_points(int32_t* to, int64_t batch, int64_t panel) {
  std::fill_n(to, right_.panels_.pitch(), 0);
  if (right_.factor_.packed != DType::i8) return;
  read_zero_points(to, batch, panel);
  if (right_.factor_.stored != DType::u8) return;
  for (int64_t i = 0; i < right_.panels_[panel].count; ++i) to[i] -= 128;
}

}  // namespace ferry::core::cpu
