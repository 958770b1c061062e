#include "ferry/arrays.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/gradient.hpp"
#include "ferry/indexing.hpp"
#include "ferry/resampling.hpp"
#include "ferry/views.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"

namespace ferry {
namespace {

using core::joined;

/// One of the pixels around each point of a grid. Each is [batch, 1, points].
struct Corner {
  Tensor index, weight, is_inside;
};

/// Where the padding takes a place along an axis of this size from.
Tensor padded(const Tensor& place, int64_t size, const GridSampleOptions& options) {
  if (options.padding_mode == PaddingMode::zeros) return place;
  const double edge = options.align_corners ? 0 : -0.5, span = size - 1 - 2 * edge;
  if (options.padding_mode == PaddingMode::border || span == 0) return clip(place, 0, size - 1);
  const Tensor distance = abs(place - edge);
  const Tensor phase = distance - 2 * span * floor(stop_gradient(distance) / (2 * span));
  return clip(where(phase > span, 2 * span - phase, phase) + edge, 0, size - 1);
}

/// Keys's kernel, at a distance of up to 1 if it `is_near`, and else from 1 to 2.
Tensor cubic_weight(const Tensor& d, bool is_near) {
  constexpr double a = -0.75;
  return is_near ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

/// The pixels that count for coordinates from -1 to 1, along an axis of this size.
std::vector<Corner> neighbours(const Tensor& coordinate, int64_t size,
                               const GridSampleOptions& options) {
  Tensor place = options.align_corners ? (coordinate + 1) * ((size - 1) / 2.0)
                                       : ((coordinate + 1) * size - 1) / 2;
  // As in PyTorch, cubic interpolation pads each pixel and not the point.
  const bool is_cubic = options.mode == GridSampleMode::cubic;
  if (!is_cubic) place = padded(place, size, options);
  if (options.padding_mode != PaddingMode::reflection) place = clip(place, -3, size + 2);
  const Tensor below = floor(stop_gradient(place)), rest = place - below;
  const auto corner = [&](Tensor pixel, const Tensor& weight) {
    if (is_cubic) pixel = padded(pixel, size, options);
    const Tensor is_inside = (pixel >= 0) & (pixel <= size - 1);
    return Corner{where(is_inside, pixel, 0).to(DType::i64), weight, is_inside};
  };
  if (is_cubic) {
    return {corner(below - 1, cubic_weight(rest + 1, false)),
            corner(below, cubic_weight(rest, true)),
            corner(below + 1, cubic_weight(1 - rest, true)),
            corner(below + 2, cubic_weight(2 - rest, false))};
  }
  if (options.mode == GridSampleMode::linear)
    return {corner(below, below + 1 - place), corner(below + 1, rest)};
  return {corner(round(stop_gradient(place)), 1 + 0 * rest)};
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  const Shape space = spatial_sizes("grid_sample", x);
  const int rank = space.rank();
  if (space.elements() == 0 || grid.rank() < 2 || grid.size(0) != x.size(0) ||
      grid.size(-1) != rank) {
    refuse("grid_sample", fmt::format("an input with pixels and a grid [{}, points..., {}], found "
                                      "shapes {} and {}",
                                      x.size(0), rank, x.shape(), grid.shape()));
  }
  const Shape points = core::subshape(grid.shape(), 1, grid.rank() - 1);
  const Tensor coordinates = reshape(widened(grid), {x.size(0), 1, points.elements(), rank});
  const auto around = [&](int axis) {
    return neighbours(select(coordinates, -1, rank - 1 - axis), space[axis], options);
  };
  std::vector<Corner> corners = around(0);
  for (int axis = 1; axis < rank; ++axis) {
    std::vector<Corner> more;
    for (const Corner& side : around(axis)) {
      for (const Corner& corner : corners) {
        more.push_back({corner.index * space[axis] + side.index, corner.weight * side.weight,
                        corner.is_inside & side.is_inside});
      }
    }
    corners = std::move(more);
  }
  const Tensor pixels = reshape(x, {x.size(0), x.size(1), space.elements()});
  Tensor y;
  for (const auto& [index, weight, is_inside] : corners) {
    const Tensor share = where(is_inside, take_along_axis(pixels, index, 2), 0) * weight;
    y = y.has_value() ? y + share : share;
  }
  return reshape(rounded_like(y, x), joined({x.size(0), x.size(1)}, points));
}

}  // namespace ferry
