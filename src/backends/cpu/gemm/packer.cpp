#include "backends/cpu/gemm/packer.hpp"

#include <cstring>

namespace ferry::core::cpu {
namespace {

/// Reading along K and then transposing the words.
double transposing_cycles(const Factor& factor) {
  if (size_of(factor.packed) * factor.group != sizeof(int32_t)) return 1e9;
  return factor.view.copy_cycles(Role::k) + 1.0 / static_cast<double>(factor.group);
}

}  // namespace

Factor::Factor(const Contraction& contraction, const std::vector<Coordinate>& coordinates,
               const Problem& problem, int stage, DType packed, int64_t group)
    : view(contraction, coordinates, problem.prologues[stage].inputs[0].layout),
      buffer(stage),
      stored(problem.prologues[stage].inputs[0].dtype),
      packed(packed),
      group(group),
      pack(simd::pack_loop(stored, packed)) {}

double Factor::panel_cycles(Role across) const {
  return std::min(view.copy_cycles(across), transposing_cycles(*this));
}

void Packer::lines(std::byte* to, int64_t pitch, int64_t batch, Span depth, Role across,
                   Span span) {
  const int64_t size = size_of(factor_.packed);
  factor_.pack(to, pitch / size, source_,
               factor_.view.block(batch, across, span, Role::k, depth, tables_), outside_);
  const int64_t spare = round_up(depth.count, factor_.group) - depth.count;
  for (int64_t line = 0; spare > 0 && line < span.count; ++line)
    std::memset(to + line * pitch + depth.count * size, 0, spare * size);
}

void Packer::panel(std::byte* to, int64_t pitch, int64_t batch, Span depth, Role across,
                   Span span) {
  const int64_t group = factor_.group, word_size = group * size_of(factor_.packed);
  const int64_t words = ceil_div(depth.count, group), bytes = words * pitch * word_size;
  // The spare columns are multiplied too, and stray subnormals there would be slow.
  if (span.count < pitch) std::memset(to, 0, bytes);
  if (transposing_cycles(factor_) < factor_.view.copy_cycles(across)) {
    const int64_t line_bytes = odd_pitch(words * word_size);
    staging_.resize(std::max<size_t>(staging_.size(), span.count * line_bytes));
    lines(staging_.data(), line_bytes, batch, depth, across, span);
    return simd::packing_loops().transpose(to, pitch, staging_.data(), line_bytes / word_size,
                                           span.count, words);
  }
  const simd::Block block = factor_.view.block(batch, Role::k, depth, across, span, tables_);
  if (group == 1) return factor_.pack(to, pitch, source_, block, outside_);
  staging_.assign(bytes, {});
  factor_.pack(staging_.data(), pitch, source_, block, outside_);
  simd::packing_loops().interleave(to, staging_.data(), pitch, words * group, group);
}

}  // namespace ferry::core::cpu
