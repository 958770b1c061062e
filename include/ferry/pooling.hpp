#pragma once

// Pooling layers, and windows as columns. x: [batch, channels, space...].

#include "ferry/convolution.hpp"
#include "ferry/export.hpp"
#include "ferry/model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// `max_pool` as a layer. Each size n becomes (n + padding - window) / stride + 1.
struct MaxPool {
  Shape window;
  PoolOptions geometry;
  FERRY_LAYER()

  explicit MaxPool(const Shape& window, const PoolOptions& options = {})
      : window(window), geometry(options) {}
  Tensor operator()(const Tensor& x) const { return max_pool(x, window, geometry); }
  std::string description() const;
};

/// `mean_pool` as a layer.
struct MeanPool {
  Shape window;
  PoolOptions geometry;
  FERRY_LAYER()

  explicit MeanPool(const Shape& window, const PoolOptions& options = {})
      : window(window), geometry(options) {}
  Tensor operator()(const Tensor& x) const { return mean_pool(x, window, geometry); }
  std::string description() const;
};

/// The maximum of each channel. y: [batch, channels, 1...].
struct GlobalMaxPool {
  FERRY_LAYER()
  Tensor operator()(const Tensor& x) const;
};

/// The mean of each channel. y: [batch, channels, 1...].
struct GlobalMeanPool {
  FERRY_LAYER()
  Tensor operator()(const Tensor& x) const;
};

/// y: [batch, channels, size...]. Along an axis of n inputs and m outputs, output i is the maximum
/// from floor(i * n / m) up to ceil((i + 1) * n / m).
struct AdaptiveMaxPool {
  Shape size;
  FERRY_LAYER()

  explicit AdaptiveMaxPool(const Shape& size) : size(size) {}
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

/// The mean over the same windows.
struct AdaptiveMeanPool {
  Shape size;
  FERRY_LAYER()

  explicit AdaptiveMeanPool(const Shape& size) : size(size) {}
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

/// sum(|x|^p)^(1 / p) over each window, for a finite p above 0. Zeros get no gradient.
Tensor lpnorm_pool(const Tensor& x, double p, const Shape& window, const PoolOptions& options = {});

struct UnfoldOptions {
  PerAxis stride = 1;
  Padding pad = 0;
  PerAxis dilation = 1;
};

/// Each window as a column: [batch, channels * taps, windows], both in row-major order.
Tensor unfold(const Tensor& x, const Shape& window, const UnfoldOptions& options = {});
/// Its adjoint, which adds up what overlaps: [batch, channels, space...].
Tensor fold(const Tensor& columns, const Shape& space, const Shape& window,
            const UnfoldOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
