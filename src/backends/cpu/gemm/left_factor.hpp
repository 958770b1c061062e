#pragma once

// The microkernel finds each row of the left factor through a table of addresses. So a convolution
// reads its input where it lies, one tap's channels at a time, with no im2col.

#include "backends/cpu/gemm/packer.hpp"
#include "backends/cpu/simd/gemm.hpp"

namespace ferry::core::cpu {

class LeftFactor {
 public:
  LeftFactor(const Problem& problem, const Contraction& contraction,
             const simd::Microkernel& microkernel, bool is_depthwise);

  const DepthCut& depth() const { return depth_; }
  /// About what an element costs to bring to the microkernel.
  double cycles() const;

  /// Finds or packs blocks on one thread.
  class Reader {
   public:
    /// `outside` stands for the elements beyond the bounds.
    Reader(const LeftFactor& left, std::span<const Buffer> buffers, int64_t most_rows,
           int32_t outside);

    /// With nothing of the right factor filled in. It lasts until the next call.
    simd::Factors block(int64_t batch, Span rows, const DepthCut::Block& depth);

   private:
    const LeftFactor& left_;
    const void* source_;
    Packer packer_;
    int64_t table_pitch_;
    int64_t pitch_;  ///< Of the packed lines, in bytes.
    Scratch table_;
    Scratch lines_;  ///< The packed block, or else a segment that is outside.
    BlockTables tables_;
    std::array<int64_t, 3> found_ = {-1};  ///< The block that the table is for.
  };

 private:
  enum class Way { in_place, by_rows, by_words };

  Way cheapest_way(bool is_depthwise, int64_t depth) const;

  Factor factor_;
  Way way_;
  MatrixView starts_;      ///< Of the segments.
  int64_t segment_bytes_;  ///< That the microkernel may read from one address.
  DepthCut depth_;
};

}  // namespace ferry::core::cpu
