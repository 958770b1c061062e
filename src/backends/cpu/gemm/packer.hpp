#pragma once

#include <vector>

#include "backends/cpu/gemm/blocking.hpp"
#include "device/backend.hpp"

namespace ferry::core::cpu {

/// One factor of a product, and how its blocks become a microkernel's words.
struct Factor {
  Factor(const Contraction& contraction, const std::vector<Coordinate>& coordinates,
         const Problem& problem, int stage, DType packed, int64_t group);

  /// About what an element costs to pack as a panel whose lines go along `across`.
  double panel_cycles(Role across) const;

  MatrixView view;
  int buffer;
  DType stored, packed;
  int64_t group;  ///< The elements in a word.
  simd::PackLoop pack;
};

/// Packs a factor's blocks on one thread. The last word of K is filled with zeros.
class Packer {
 public:
  /// `outside` stands for the elements beyond the factor's bounds.
  Packer(const Factor& factor, std::span<const Buffer> buffers, int32_t outside = 0)
      : factor_(factor), source_(buffers[factor.buffer].address()), outside_(outside) {}

  /// A line along K for each index of `across`. The pitch is in bytes.
  void lines(std::byte* to, int64_t pitch, int64_t batch, Span depth, Role across, Span span);
  /// A line of `pitch` words for each word of K, with zeros after the span.
  void panel(std::byte* to, int64_t pitch, int64_t batch, Span depth, Role across, Span span);

 private:
  const Factor& factor_;
  const void* source_;
  int32_t outside_;
  BlockTables tables_;
  std::vector<std::byte> staging_;
};

}  // namespace ferry::core::cpu
