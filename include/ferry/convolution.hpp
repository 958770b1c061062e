#pragma once

// Sliding windows over [batch, channels, space...], with one to three spatial axes.

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// One number for all the spatial axes, or one for each.
class PerAxis {
 public:
  PerAxis() = default;
  template <detail::Integer T>
  PerAxis(T value) : values_{value} {}
  PerAxis(std::initializer_list<detail::AnyInteger> values) : values_(values) {}
  PerAxis(const Shape& values) : values_(values) {}

  /// The numbers as they were given.
  const Shape& values() const { return values_; }

 private:
  Shape values_;
};

/// Pads so that there are ceil(input / stride) outputs, with the odd one at the end.
struct SamePad {};

/// One number for every side; one for each axis; a begin and an end for each axis, as in
/// `{top, bottom, left, right}`; or `SamePad{}`. A convolution's may be negative.
class Padding : public PerAxis {
 public:
  using PerAxis::PerAxis;
  Padding(SamePad /*same*/) : same_(true) {}

  bool is_same() const { return same_; }

 private:
  bool same_ = false;
};

struct ConvGeometry {
  PerAxis stride = 1;
  Padding pad = 0;
  PerAxis dilation = 1;
  int64_t groups = 1;
};

/// Cross-correlation, as in PyTorch: the kernel is not flipped.
/// weight: [out channels, in channels / groups, taps...].
Tensor conv(const Tensor& x, const Tensor& weight, const ConvGeometry& options = {});

struct ConvTransposeGeometry {
  PerAxis stride = 1;
  Padding pad = 0;     ///< `SamePad{}` gives input * stride outputs.
  PerAxis outpad = 0;  ///< Extra outputs at the end of each axis.
  PerAxis dilation = 1;
  int64_t groups = 1;
};

/// The adjoint of `conv`. weight: [in channels, out channels / groups, taps...].
Tensor conv_transpose(const Tensor& x, const Tensor& weight,
                      const ConvTransposeGeometry& options = {});

struct PoolOptions {
  PerAxis stride = {};  ///< By default, the window.
  Padding pad = 0;
  PerAxis dilation = 1;
  /// Adds a last window that is cut short, unless it would start in the padding.
  bool ceil_mode = false;
};

/// NaN if the window holds one. Of equals, the first gets the gradient.
Tensor max_pool(const Tensor& x, const Shape& window, const PoolOptions& options = {});
/// Padding counts as zeros.
Tensor mean_pool(const Tensor& x, const Shape& window, const PoolOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
