#pragma once

#include "base/dtypes.hpp"
#include "ir/layout.hpp"

namespace ferry::core {

/// A tensor without its memory.
struct Operand {
  DType dtype = DType::f32;
  Layout layout;
  /// An iota has no buffer: each element's value is its own position in the layout, as an i64.
  bool is_iota = false;

  const Shape& shape() const { return layout.shape; }
  int64_t buffer_bytes() const { return is_iota ? 0 : buffer_extent(layout) * size_of(dtype); }
  /// The memory that reading every element touches.
  int64_t distinct_bytes() const {
    return is_iota ? 0 : distinct_elements(layout) * size_of(dtype);
  }
  bool operator==(const Operand&) const = default;
};

}  // namespace ferry::core
