#pragma once

// Turns the options of convolutions and pools into explicit numbers for each axis.

#include <string_view>

#include "ferry/convolution.hpp"

namespace ferry {

struct Geometry {
  Shape window, stride, dilation, pad_begin, pad_end;

  int rank() const { return window.rank(); }
  /// From a window's first tap to its last, both counted.
  int64_t extent(int axis) const { return (window[axis] - 1) * dilation[axis] + 1; }
};

/// One number for each of `rank` axes, each at least `lowest`. `function` and `option` are for
/// errors.
Shape per_axis(std::string_view function, std::string_view option, const PerAxis& given, int rank,
               int64_t lowest);

/// `space` holds the sizes that the windows slide over, which only `SamePad` depends on.
Geometry geometry_of(std::string_view function, const Shape& space, const Shape& window,
                     const PerAxis& stride, const Padding& pad, const PerAxis& dilation);

/// How many windows fit along each axis. Throws if none does.
Shape window_counts(std::string_view function, const Shape& space, const Geometry& geometry);

/// The sizes after batch and channels. Throws unless there are `rank` of them, from 1 to 3.
Shape space_of(std::string_view function, const Tensor& x, int rank);

}  // namespace ferry
