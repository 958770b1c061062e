#pragma once

// Changing the resolution of x: [batch, channels, space...], with one to three spatial axes.

#include "ferry/export.hpp"
#include "ferry/model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// One factor for all the spatial axes, or one for each.
struct Factors {
  Factors() = default;
  Factors(double factor) : values{factor} {}
  Factors(std::initializer_list<double> factors) : values(factors) {}

  std::vector<double> values;
};

/// Give either `scale` or `size`.
struct UpsampleOptions {
  Factors scale = {};  ///< A size n becomes floor(n * scale).
  Shape size = {};     ///< The output's spatial sizes.
  /// Interpolation maps the centres of the first and last pixels onto each other; if false, their
  /// outer edges, which is PyTorch's default.
  bool align_corners = true;
};

/// Along an axis of n inputs and m outputs, output i is input floor(i * n / m).
Tensor upsample_nearest(const Tensor& x, const UpsampleOptions& options);
/// Linear interpolation along one, two or three spatial axes.
Tensor upsample_linear(const Tensor& x, const UpsampleOptions& options);
Tensor upsample_bilinear(const Tensor& x, const UpsampleOptions& options);
Tensor upsample_trilinear(const Tensor& x, const UpsampleOptions& options);

enum class Interpolation { nearest, linear, bilinear, trilinear };

/// Those as a layer: `Upsample(2)`, or `Upsample(Interpolation::bilinear, {.size = {64, 64}})`.
struct Upsample {
  Interpolation mode;
  UpsampleOptions options;
  FERRY_LAYER()

  Upsample(Interpolation mode, UpsampleOptions options) : mode(mode), options(std::move(options)) {}
  explicit Upsample(const Factors& scale, Interpolation mode = Interpolation::nearest)
      : Upsample(mode, {.scale = scale}) {}
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

/// Moves channels into space: [batch, c * r * r, h, w] to [batch, c, h * r, w * r], where
/// y[n, c, h * r + i, w * r + j] = x[n, (c * r + i) * r + j, h, w]. Likewise for one or three axes.
Tensor pixel_shuffle(const Tensor& x, int64_t r);

/// `pixel_shuffle` as a layer.
struct PixelShuffle {
  int64_t r;
  FERRY_LAYER()

  explicit PixelShuffle(int64_t r) : r(r) {}
  Tensor operator()(const Tensor& x) const { return pixel_shuffle(x, r); }
  std::string description() const;
};

/// What lies outside the input.
enum class PaddingMode { zeros, border, reflection };

/// `nearest` takes the even one of two pixels that are equally near. `cubic` is Keys's, with -0.75.
enum class GridSampleMode { linear, nearest, cubic };

struct GridSampleOptions {
  PaddingMode padding_mode = PaddingMode::zeros;
  /// -1 and 1 are the centres of the first and last pixels; if false, their outer edges.
  bool align_corners = true;
  GridSampleMode mode = GridSampleMode::linear;
};

/// Interpolates `x` at the grid's points, and is differentiable by both.
/// grid: [batch, points..., k], for k spatial axes; each point is (x, y, z), so the last axis of
/// the input comes first, from -1 to 1. The result is [batch, channels, points...].
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
