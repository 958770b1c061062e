#pragma once

// How a product is cut up. A thread takes a block of rows and a block of K, and multiplies it by
// one panel of columns after another. Both stream from L2, which is fast enough for the
// microkernel's tile. Only the blocks of K decide the order of the sums.

#include <algorithm>

#include "backends/cpu/gemm/matrix_view.hpp"
#include "backends/cpu/scratch.hpp"

namespace ferry::core::cpu {

constexpr int64_t most_block_rows = 144;
/// Of K, in one row of a block.
constexpr int64_t most_depth_bytes = 2048;

/// The columns, in panels of one width but for the last.
class Panels {
 public:
  static constexpr int64_t usual_width = 64, most_width = 256;

  Panels(int64_t columns, int64_t width) : columns_(columns), width_(std::min(width, columns)) {}
  /// With a short K, writing the results takes much of the time. A few columns that would leave a
  /// narrow panel over are then all one, and are written in one piece.
  static Panels of(const Contraction& contraction) {
    constexpr int64_t short_depth = 256;
    const int64_t columns = contraction.size(Role::column);
    const bool are_one = columns <= most_width && columns % usual_width != 0 &&
                         contraction.size(Role::k) <= short_depth;
    return {columns, are_one ? columns : usual_width};
  }

  int64_t columns() const { return columns_; }
  int64_t width() const { return width_; }
  /// With room for whole vectors.
  int64_t pitch() const { return round_up(width_, cache_line / 4); }
  int64_t count() const { return ceil_div(columns_, width_); }
  Span operator[](int64_t panel) const {
    return {panel * width_, std::min(width_, columns_ - panel * width_)};
  }

 private:
  int64_t columns_, width_;
};

/// An odd number of cache lines, in bytes, so that the lines of a block spread over all the sets.
inline int64_t odd_pitch(int64_t bytes) { return (ceil_div(bytes, cache_line) | 1) * cache_line; }

/// K is in segments of one length. A block is some whole segments, or else a piece of one.
class DepthCut {
 public:
  struct Block {
    Span segments, within;
    Span flat;  ///< Its place in the whole of K.
  };

  /// A block has at most `most` elements, and a piece starts at a multiple of `multiple`.
  DepthCut(int64_t segments, int64_t length, int64_t most, int64_t multiple)
      : segments_(segments),
        length_(length),
        piece_(round_up(even_share(length, most), multiple)),
        pieces_(ceil_div(length, piece_)),
        together_(even_share(segments, std::clamp<int64_t>(most / length, 1, most_segments))) {}

  /// There is one even if K is zero.
  int64_t blocks() const { return std::max<int64_t>(ceil_div(segments_, together_) * pieces_, 1); }
  int64_t largest() const { return together_ * std::min(piece_, length_); }
  int64_t segments_together() const { return together_; }

  Block operator[](int64_t block) const {
    const int64_t segment = block / pieces_ * together_, start = block % pieces_ * piece_;
    const Span segments = {segment, std::min(together_, segments_ - segment)};
    const Span within = {start, std::min(piece_, length_ - start)};
    return {segments, within, {segment * length_ + start, segments.count * within.count}};
  }

  void add_to(Key& key) const { key.add(segments_, length_, piece_, together_); }

 private:
  /// Each has an address for every row of a block.
  static constexpr int64_t most_segments = 64;

  static int64_t even_share(int64_t total, int64_t most) {
    return total == 0 ? 1 : ceil_div(total, ceil_div(total, most));
  }

  int64_t segments_, length_, piece_, pieces_, together_;
};

/// Blocks of whole tiles of rows, as many as keep this thread's team evenly busy.
class RowCut {
 public:
  /// `others` is how many such matrices there are.
  RowCut(int64_t rows, int64_t tile_rows, const Panels& panels, int64_t others);

  int64_t blocks() const { return blocks_; }
  int64_t largest() const { return std::min(ceil_div(tiles_, blocks_) * tile_rows_, rows_); }
  Span operator[](int64_t block) const {
    const int64_t first = block * tiles_ / blocks_ * tile_rows_;
    return {first, std::min((block + 1) * tiles_ / blocks_ * tile_rows_, rows_) - first};
  }

 private:
  int64_t rows_, tile_rows_, tiles_, blocks_;
};

}  // namespace ferry::core::cpu
