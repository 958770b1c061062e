#pragma once

// What becomes of a product's sums. It is done a small tile at a time, while that is in L1.

#include <optional>

#include "backends/cpu/evaluator.hpp"
#include "backends/cpu/gemm/blocking.hpp"
#include "backends/cpu/simd/gemm.hpp"

namespace ferry::core::cpu {

class Epilogue {
 public:
  /// Each operand must step evenly through the batch, the rows and the columns, unless the result
  /// is only stored.
  static bool is_possible(const Problem& problem, const Contraction& contraction);

  Epilogue(const Problem& problem, const Contraction& contraction, const Panels& panels);

  int64_t tile_rows() const { return tile_rows_; }

  /// Finishes tiles on one thread.
  class Writer {
   public:
    Writer(const Epilogue& epilogue, std::span<const Buffer> buffers);

    /// Where the sums of the tile that starts at this row belong.
    simd::Sums tile(int64_t batch, int64_t panel, int64_t row);
    /// `rows` start at a multiple of `tile_rows`, and are as many unless they are the last.
    void finish(int64_t batch, int64_t panel, Span rows);

   private:
    const Epilogue& epilogue_;
    std::span<const Buffer> buffers_;
    std::optional<Evaluator> whole_, narrow_;
    BlockTables tables_;
    /// With room for a vector that starts at the last element.
    alignas(cache_line)
        std::byte tile_[simd::microkernel_rows * Panels::most_width * sizeof(double) + cache_line];
  };

 private:
  Program program_for(const Problem& problem, const Contraction& contraction, int64_t first_column,
                      int64_t panels, int64_t width) const;

  Panels panels_;
  int64_t rows_, tile_rows_;
  int output_buffer_;
  /// Of a result that is the sums as they are, in whole vectors: they are written straight there.
  std::optional<Layout> direct_;
  int64_t sum_size_;
  // For any other that is only stored.
  std::optional<MatrixView> result_;
  simd::UnpackLoop unpack_ = nullptr;
  /// Otherwise, for the whole panels and for a last one that is narrower.
  std::optional<Program> whole_, narrow_;
};

}  // namespace ferry::core::cpu
