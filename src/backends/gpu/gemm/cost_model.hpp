#pragma once

// How long a GEMM might take by each method, in a multiprocessor's cycles. The figures are good
// only for putting methods in order.

#include <optional>

#include "backends/gpu/gemm/mma_gemm.hpp"
#include "backends/gpu/gemm/simt_gemm.hpp"
#include "backends/gpu/gemm/tma_gemm.hpp"

namespace ferry::core::gpu {

/// What one block of a tiled kernel costs.
struct BlockCost {
  int64_t resident;    ///< How many fit on a multiprocessor at once.
  double step_cycles;  ///< With the multiprocessor to itself, and nothing to wait for.
  /// What a step takes at the least; zero if the block stays for many tiles.
  double waiting_cycles;
  bool hides_writing;  ///< Behind another tile's steps.
  /// The shares of the left and the right tile that a step has to fetch.
  double left_share = 1, right_share = 1;
  int warps = 16;  ///< Those on a multiprocessor that write results.
};

class CostModel {
 public:
  CostModel(const GpuTarget& target, const Gemm& gemm);

  /// The epilogue's inputs that have an element for each result.
  int read_matrices() const { return read_matrices_; }

  BlockCost block(const SimtShape& shape) const;
  /// Nothing if a thread would run out of registers.
  std::optional<BlockCost> block(const MmaShape& shape) const;
  BlockCost block(const TmaShape& shape, const TmaPlan& plan, bool shares_taps) const;

  double estimate(const Tiling& tiling, const BlockCost& cost) const;
  double direct_estimate() const;
  /// Of a side reduction in a kernel of its own.
  double side_pass_estimate() const;

 private:
  /// The loads that a block makes for one step.
  int pieces(const Tile& tile, int most_lanes) const;

  const GpuTarget& target_;
  const Gemm& gemm_;
  double results_;
  int read_matrices_;
};

/// No method's is lower.
double least_estimate(const GpuTarget& target, const Gemm& gemm);

/// What a kernel that only copies would add to an estimate.
double copy_estimate(const GpuTarget& target, int64_t bytes);

}  // namespace ferry::core::gpu
