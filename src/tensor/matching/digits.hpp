#pragma once

// Following indices back through reshapes, permutations and broadcasts. An index is a list of
// digits in mixed radix, as the labels of an einsum are, and a reshape only groups them anew. A
// digit is split in two when some reshape turns out to cut through it.

#include <vector>

#include "tensor/matching/traced.hpp"

namespace ferry {

/// The digits of one axis, the most significant first. An axis of size one has none.
using Index = std::vector<int>;
using Indices = std::vector<Index>;

/// A tensor, with what its axes stand for.
struct Indexed {
  Traced x;
  Indices axes;
};

class Digits {
 public:
  Index add(int64_t size);
  Indices add(const Shape& shape);

  /// In terms of digits that have not been split.
  Index finest(const Index& index) const;
  Index flattened(const Indices& axes) const;
  int64_t size(const Index& index) const;
  bool share_any(const Index& a, const Index& b) const;

  /// Nothing if no splitting gives that shape.
  std::optional<Indices> regrouped(const Indices& axes, const Shape& shape);
  /// An input of an elementwise operation, which may have been broadcast.
  static Indexed input_of(const Indexed& result, size_t place);
  /// What it is a reshape, a permutation, a broadcast or a copy of.
  std::optional<Indexed> source_of(const Indexed& result);
  /// The same, as far back as that goes.
  Indexed first_source_of(Indexed result);

  /// The tensor with these axes, which have all its digits. An axis of which it has none gets size
  /// one. There must be no more digits than a shape has axes.
  Tensor arranged(const Indexed& source, const Indices& wanted) const;

 private:
  struct Digit {
    int64_t size;
    int high = -1, low = -1;  ///< Once it is split.
  };

  std::vector<Digit> digits_;
};

/// `reshape`, which copies `x` itself if it has to.
Tensor reshaped_as_written(const Tensor& x, const Shape& shape);
/// If `x` is a view of a copy, the result from what was copied, which then takes one copy or none.
/// Otherwise it holds nothing.
Tensor reshaped_past_copies(const Tensor& x, const Shape& shape);

}  // namespace ferry
