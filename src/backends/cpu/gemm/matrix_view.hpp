#pragma once

// One side of a Contraction, seen as a batch of matrices.

#include <vector>

#include "backends/cpu/simd/packing.hpp"
#include "ir/contraction.hpp"

namespace ferry::core::cpu {

/// The indices from `first` on, of one role.
struct Span {
  int64_t first = 0, count = 0;
  bool operator==(const Span&) const = default;
};

/// The lists behind one view's simd::Blocks. Either is often the same from one block to the next.
struct BlockTables {
  struct List {
    std::vector<simd::Run> runs;
    int64_t batch = -1;
    Role role = Role::batch;
    Span span;
  };
  List lines, runs;
};

class MatrixView {
 public:
  MatrixView(const Contraction& contraction, const std::vector<Coordinate>& coordinates,
             const Layout& layout);

  /// The block with a line for each index of `lines`. It lasts until `tables` is used again.
  simd::Block block(int64_t batch, Role line_role, Span lines, Role run_role, Span elements,
                    BlockTables& tables) const;

  /// About how many cycles an element takes to copy when runs go along this role.
  double copy_cycles(Role run_role) const;

  bool has_bounds() const { return !bounds_.empty(); }
  /// How many of a role's indices at a time are neighbours in memory, and inside or outside as one.
  int64_t contiguous_length(Role role) const;
  /// The view with only the first of each such segment along K.
  MatrixView segment_starts() const;

 private:
  struct Stride {
    int64_t size;
    simd::Place step;
  };
  /// A role's loops, the fastest first, merged where they can be. There is at least one.
  using Strides = std::vector<Stride>;

  const Strides& strides(Role role) const { return strides_[static_cast<int>(role)]; }
  void move(simd::Place& origin, Role role, int64_t index) const;
  /// For a batch of -1 they start from nothing, and not from the view's origin.
  void list_runs(Role role, Span span, int64_t batch, BlockTables::List& list) const;

  simd::Place origin_;
  std::vector<int64_t> bounds_;
  std::array<Strides, 4> strides_;
};

}  // namespace ferry::core::cpu
