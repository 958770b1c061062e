#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <vector>

#include "ferry/error.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

namespace detail {
template <class T>
concept Integer = std::is_integral_v<T>;

/// Lets a braced list mix integer types without narrowing errors.
struct AnyInteger {
  template <Integer T>
  constexpr AnyInteger(T number) : value(static_cast<int64_t>(number)) {}
  int64_t value;
};
}  // namespace detail

/// One integer for each axis, outermost first: `{100, 10}`. A scalar's shape is `{}`.
class Shape {
 public:
  static constexpr int max_rank = 8;

  Shape() = default;
  Shape(std::initializer_list<detail::AnyInteger> sizes) {
    for (const auto size : sizes) push_back(size.value);
  }
  Shape(const std::vector<int64_t>& sizes) {
    for (const int64_t size : sizes) push_back(size);
  }

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return sizes_[axis]; }
  int64_t& operator[](int axis) { return sizes_[axis]; }
  const int64_t* begin() const { return sizes_; }
  const int64_t* end() const { return sizes_ + rank_; }

  void push_back(int64_t size) {
    if (rank_ == max_rank) {
      throw ShapeError("A tensor has at most " + std::to_string(max_rank) + " axes.");
    }
    sizes_[rank_++] = size;
  }

  /// The product of the sizes. Throws if one is negative or the product is too large to address.
  int64_t elements() const;

  friend bool operator==(const Shape& a, const Shape& b) {
    bool same = a.rank_ == b.rank_;
    for (int axis = 0; same && axis < a.rank_; ++axis) same = a[axis] == b[axis];
    return same;
  }

 private:
  int64_t sizes_[max_rank] = {};
  int rank_ = 0;
};

/// "[100, 10]"
inline std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(shape[axis]);
  }
  return text + "]";
}

inline int64_t Shape::elements() const {
  // Eight bytes each must still fit 63 bits, and so must the strides of an empty tensor.
  constexpr int64_t most = int64_t{1} << 59;
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : *this) {
    if (size < 0) throw ShapeError("Shape " + to_string(*this) + " has a negative size.");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, size, &product) || product > most) {
      throw ShapeError("Shape " + to_string(*this) + " overflows a 64-bit size.");
    }
  }
  return empty ? 0 : product;
}

}  // namespace ferry
FERRY_EXPORT_END
