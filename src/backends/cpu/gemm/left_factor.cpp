#include "backends/cpu/gemm/left_factor.hpp"

#include <cstring>
#include <utility>

namespace ferry::core::cpu {

LeftFactor::LeftFactor(const Problem& problem, const Contraction& contraction,
                       const simd::Microkernel& microkernel, bool is_depthwise)
    : factor_(contraction, contraction.left, problem, contraction.left_stage, microkernel.left,
              microkernel.group),
      way_(cheapest_way(is_depthwise, contraction.size(Role::k))),
      starts_(is_depthwise ? factor_.view : factor_.view.segment_starts()),
      depth_(0, 1, 1, 1) {
  const int64_t depth = contraction.size(Role::k), size = size_of(factor_.packed);
  int64_t length = way_ == Way::in_place ? factor_.view.contiguous_length(Role::k) : depth;
  if (is_depthwise || depth == 0) length = 1;
  segment_bytes_ = (is_depthwise ? contraction.size(Role::column) : length) * size;
  depth_ = {depth / length, length, most_depth_bytes / size, factor_.group};
}

LeftFactor::Way LeftFactor::cheapest_way(bool is_depthwise, int64_t depth) const {
  constexpr int64_t shortest_segment = 3;
  const int64_t length = factor_.view.contiguous_length(Role::k);
  if (is_depthwise || (factor_.stored == factor_.packed && length % factor_.group == 0 &&
                       length >= std::min(depth, shortest_segment))) {
    return Way::in_place;
  }
  return factor_.view.copy_cycles(Role::k) <= factor_.view.copy_cycles(Role::row) ? Way::by_rows
                                                                                  : Way::by_words;
}

double LeftFactor::cycles() const {
  if (way_ == Way::in_place) return 0;
  return factor_.view.copy_cycles(way_ == Way::by_rows ? Role::k : Role::row);
}

LeftFactor::Reader::Reader(const LeftFactor& left, std::span<const Buffer> buffers,
                           int64_t most_rows, int32_t outside)
    : left_(left),
      source_(buffers[left.factor_.buffer].address()),
      packer_(left.factor_, buffers, outside),
      table_pitch_(most_rows),
      pitch_(odd_pitch(size_of(left.factor_.packed) * (left.way_ == Way::by_rows
                                                           ? left.depth_.largest()
                                                           : most_rows * left.factor_.group))),
      table_(left.depth_.segments_together() * most_rows * sizeof(void*)),
      lines_(left.way_ == Way::by_rows ? most_rows * pitch_
             : left.way_ == Way::by_words
                 ? ceil_div(left.depth_.largest(), left.factor_.group) * pitch_
             : left.starts_.has_bounds() ? left.segment_bytes_
                                         : 0) {
  if (left.way_ == Way::in_place && left.starts_.has_bounds())
    std::memset(lines_.data(), outside, left.segment_bytes_);
}

simd::Factors LeftFactor::Reader::block(int64_t batch, Span rows, const DepthCut::Block& depth) {
  const Factor& factor = left_.factor_;
  const int64_t size = size_of(factor.packed), word_size = size * factor.group;
  auto* table = reinterpret_cast<const void**>(table_.data());
  simd::Factors factors{.left = table,
                        .table_pitch = table_pitch_,
                        .segments = depth.segments.count,
                        .words = ceil_div(depth.within.count, factor.group),
                        .left_step = word_size};
  if (left_.way_ == Way::in_place) factors.left_offset = depth.within.first * size;
  if (left_.way_ == Way::by_words) factors.left_step = pitch_;
  const std::array wanted = {batch, rows.first,
                             left_.way_ == Way::in_place ? depth.segments.first : depth.flat.first};
  if (depth.flat.count == 0 || std::exchange(found_, wanted) == wanted) return factors;
  if (left_.way_ == Way::in_place) {
    simd::packing_loops().locate(
        table, table_pitch_, source_, size,
        left_.starts_.block(batch, Role::k, depth.segments, Role::row, rows, tables_),
        lines_.data());
    return factors;
  }
  if (left_.way_ == Way::by_rows) {
    packer_.lines(lines_.data(), pitch_, batch, depth.flat, Role::row, rows);
  } else {
    packer_.panel(lines_.data(), pitch_ / word_size, batch, depth.flat, Role::row, rows);
  }
  const int64_t row_step = left_.way_ == Way::by_rows ? pitch_ : word_size;
  for (int64_t row = 0; row < rows.count; ++row) table[row] = lines_.data() + row * row_step;
  return factors;
}

}  // namespace ferry::core::cpu
