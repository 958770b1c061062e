#pragma once

// The weights of a BlockwiseProduct, as its kernels read them.

#include <optional>

#include "backends/gpu/codegen/stage_code.hpp"

namespace ferry::core::gpu {

/// Each column's codes, cut along K into pieces that are one load and lie within one block.
class BlockCodes {
 public:
  struct Piece {
    Values words;
    Value scale, zero;
  };

  BlockCodes(const Problem& problem, int most_elements);

  int piece_elements() const { return piece_bytes_ * 8 / bits_; }
  /// Of a column.
  int64_t pieces() const { return pieces_; }

  Place place(Value column, Value piece) const;
  Piece fetch(Value column, Value piece) const;
  /// The codes less their zero point, as f32.
  Values steps(const Piece& piece) const;

 private:
  Value of_block(const Mapping& input, Value column, Value piece) const;

  int bits_, piece_bytes_;
  int64_t pieces_in_block_, pieces_;
  Mapping codes_, scales_;
  std::optional<Mapping> zeros_;
};

}  // namespace ferry::core::gpu
