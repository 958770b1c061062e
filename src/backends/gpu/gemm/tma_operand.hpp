#pragma once

#include "backends/gpu/gemm/tiling.hpp"
#include "backends/gpu/language/hopper.hpp"

namespace ferry::core::gpu {

/// Does it keep to the alignments and sizes that TMA asks for?
bool is_aligned(const TensorMap& map);

/// The channels of a convolution with several taps: the size of K's innermost loop, if K has more
/// and an operand lies along it. Otherwise 0.
int64_t channels_under_taps(const Gemm& gemm);
/// The GEMM with those counted in whole steps of `k`. TMA reads zeros past the last, on both sides.
Gemm with_whole_steps(Gemm gemm, int k);

/// One operand as Hopper's TMA brings it in: in the layout of a SwizzledOperand, with no
/// thread working out an address.
///
/// A tile is made of lines, which run along the loop that is contiguous in memory. Either every
/// loop is an axis of the map, or the operand is a convolution's image, and its lines are the
/// pixels.
class TmaOperand {
 public:
  /// Nothing if TMA cannot: it computes nothing, and wants lines that start at a multiple
  /// of 16 bytes and lie evenly throughout a tile.
  /// With `extra_lines`, it is an image whose tiles hold that many pixels more and serve all the
  /// taps along its last axis.
  static std::optional<TmaOperand> of(const Gemm& gemm, Role role, const Tile& tile,
                                      int extra_lines = 0);

  const TensorMap& map() const { return map_; }
  int tile_bytes() const { return panels_ * panel_bytes(); }

  /// Starts the copies of the block's tile at one K. `map` is the kernel's number for the map.
  void copy(const Block& block, Value k, int map, const Place& to, const Place& signal,
            bool to_both) const;
  /// One slab of the tile at `start`, from row or column `first` + `further` on.
  SharedMatrix matrix(const Place& start, int slab, Value first, int further) const;

 private:
  /// A position along one of the map's axes: start + sum(steps[i] * the index of loops_[i]).
  using Position = Affine;

  TmaOperand(const Gemm& gemm, Role role, const Tile& tile);

  int line_bytes() const { return 2 * line_elements_; }
  int panel_bytes() const { return lines_ * line_bytes(); }
  bool map_loops();
  bool map_windows();
  bool map_window_axis(int axis);

  const Mapping* mapping_;
  /// Those of the operand that are longer than one, with its coordinates and its strides along
  /// them.
  std::vector<Loop> loops_;
  std::vector<Coordinate> coordinates_;
  std::vector<int64_t> strides_;
  std::vector<int64_t> counts_;  ///< The loops' sizes as the GEMM counts them, with any padding.
  Role role_, along_, across_;   ///< Its own; that of a line; that which counts the lines.
  int lines_, line_elements_, panels_;
  bool shares_taps_ = false;
  TensorMap map_;
  std::vector<Position> corner_, taps_;
};

}  // namespace ferry::core::gpu
