#pragma once

#include <vector>

#include "ir/primitive.hpp"
#include "tensor/data.hpp"

namespace ferry {

/// The sum of the gradients from a tensor's uses. A weight in a loop has thousands, which a half
/// could not add up, so more than two are added in f32.
class GradientSum {
 public:
  /// For each that may come through `add`.
  void expect_part() { ++expected_; }
  bool has_value() const { return total_.has_value() || !pieces_.empty(); }

  void add(const Tensor& part);
  /// The gradient of a slice. Those that do not overlap become one concatenation, where each alone
  /// would be as large as the whole, which has that `shape`.
  void add_slice(const Tensor& part, const core::Slice& slice, const Shape& shape);
  /// Holds nothing if no part was added.
  Tensor take();

 private:
  struct Piece {
    core::Slice slice;
    Tensor gradient;
  };

  void add_pieces();
  Tensor joined_layer();

  Tensor total_;
  DType dtype_ = DType::f32;
  int expected_ = 0;
  std::vector<Piece> pieces_;
  int64_t elements_in_pieces_ = 0;
  Shape shape_;
};

}  // namespace ferry
