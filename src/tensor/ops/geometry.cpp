#include "tensor/ops/geometry.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "ir/layout.hpp"

namespace ferry {
namespace {

// Products of two such numbers, and sums of a few products, fit in 64 bits.
constexpr int64_t largest_option = int64_t{1} << 30;

}  // namespace

Shape per_axis(std::string_view function, std::string_view option, const PerAxis& given, int rank,
               int64_t lowest) {
  const Shape& values = given.values();
  if (values.rank() != 1 && values.rank() != rank) {
    throw ShapeError(fmt::format("{}: expected one number for {}, or {}, found {}.", function,
                                 option, rank, values));
  }
  for (const int64_t value : values) {
    if (value < lowest || value > largest_option) {
      throw ShapeError(fmt::format("{}: {} must be from {} to {}, found {}.", function, option,
                                   lowest, largest_option, values));
    }
  }
  return values.rank() == rank ? values : core::repeated(rank, values[0]);
}

Geometry geometry_of(std::string_view function, const Shape& space, const Shape& window,
                     const PerAxis& stride, const Padding& pad, const PerAxis& dilation) {
  const int rank = window.rank();
  Geometry geometry{per_axis(function, "the window", window, rank, 1),
                    per_axis(function, "stride", stride, rank, 1),
                    per_axis(function, "dilation", dilation, rank, 1)};
  const int sides = pad.values().rank() == 2 * rank ? 2 : 1;
  const Shape given =
      pad.is_same() ? Shape() : per_axis(function, "pad", pad, sides * rank, -largest_option);
  for (int axis = 0; axis < rank; ++axis) {
    if (pad.is_same()) {
      const int64_t last_start =
          (core::ceil_div(space[axis], geometry.stride[axis]) - 1) * geometry.stride[axis];
      const int64_t total = std::max<int64_t>(last_start + geometry.extent(axis) - space[axis], 0);
      geometry.pad_begin.push_back(total / 2);
      geometry.pad_end.push_back(total - total / 2);
    } else {
      geometry.pad_begin.push_back(given[sides * axis]);
      geometry.pad_end.push_back(given[sides * axis + sides - 1]);
    }
  }
  return geometry;
}

Shape window_counts(std::string_view function, const Shape& space, const Geometry& geometry) {
  Shape counts;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    const int64_t padded = space[axis] + geometry.pad_begin[axis] + geometry.pad_end[axis];
    if (padded < geometry.extent(axis)) {
      throw ShapeError(fmt::format(
          "{}: along axis {} the window spans {}, but the input has size {} ({} with its padding). "
          "Pad more, or use a smaller window or a larger input.",
          function, axis + 2, geometry.extent(axis), space[axis], padded));
    }
    counts.push_back((padded - geometry.extent(axis)) / geometry.stride[axis] + 1);
  }
  return counts;
}

Shape space_of(std::string_view function, const Tensor& x, int rank) {
  if (rank < 1 || rank > 3) {
    throw ShapeError(fmt::format("{}: expected a window with 1 to 3 axes, found {}.", function,
                                 std::max(rank, 0)));
  }
  if (x.rank() != rank + 2) {
    throw ShapeError(fmt::format(
        "{}: expected an input with batch, channel and {} spatial axes, found shape {}.", function,
        rank, x.shape()));
  }
  return core::spatial_part(x.shape());
}

}  // namespace ferry
