#pragma once

// The right factor is packed in slabs, each a panel of columns by a block of K. Weights that seldom
// change are packed ahead, in the order in which they are read. A slab of integers starts with the
// sum of each column, from which the left factor's zero point is allowed for.

#include "backends/cpu/gemm/packer.hpp"
#include "backends/cpu/simd/gemm.hpp"

namespace ferry::core::cpu {

class RightFactor {
 public:
  /// What it prepacks starts at `offset` in the last buffer.
  RightFactor(const Problem& problem, const Contraction& contraction,
              const simd::Microkernel& microkernel, const DepthCut& depth, int64_t offset);

  const Panels& panels() const { return panels_; }
  int64_t prepacked_bytes() const { return prepacked_bytes_; }
  const std::string& prepacked_key() const { return prepacked_key_; }
  void prepack(std::span<const Buffer> buffers) const;
  /// About what an element costs to bring to the microkernel.
  double cycles() const { return prepacked_bytes_ > 0 ? 0 : factor_.panel_cycles(Role::column); }

  struct Slab {
    const int32_t* column_sums;
    const std::byte* words;
    int64_t pitch, bytes;
  };

  /// Finds or packs slabs on one thread.
  class Reader {
   public:
    Reader(const RightFactor& right, std::span<const Buffer> buffers);

    /// It lasts until the next call.
    Slab slab(int64_t batch, int64_t panel, int64_t block);
    void pack(std::byte* to, int64_t batch, int64_t panel, int64_t block);
    /// What the packed integers of each column of a panel exceed their values by.
    void zero_points(int32_t* to, int64_t batch, int64_t panel);

   private:
    void read_zero_points(int32_t* to, int64_t batch, int64_t panel);
    void sum_columns(std::byte* slab, int64_t batch, int64_t panel, int64_t words);

    const RightFactor& right_;
    std::span<const Buffer> buffers_;
    Packer packer_;
    Scratch slab_;
    std::array<int64_t, 3> packed_ = {-1};
    BlockTables tables_;
  };

 private:
  /// In words, and in bytes, with its header.
  struct SlabSize {
    int64_t pitch, bytes;
  };

  int64_t header_bytes() const { return zeros_ ? panels_.pitch() * sizeof(int32_t) : 0; }
  SlabSize slab_size(int64_t columns) const;
  const SlabSize& size_of_slab(int64_t panel) const {
    return panel == last_panel_ ? last_ : whole_;
  }
  std::byte* prepacked(std::span<const Buffer> buffers, int64_t batch, int64_t panel,
                       int64_t block) const;

  simd::Microkernel microkernel_;
  Factor factor_;
  std::optional<MatrixView> zeros_;
  DepthCut depth_;
  int64_t batches_;
  Panels panels_;
  int64_t last_panel_, blocks_;
  SlabSize whole_ = {}, last_ = {};
  int64_t matrix_bytes_ = 0, offset_, prepacked_bytes_ = 0;
  std::string prepacked_key_;
};

}  // namespace ferry::core::cpu
