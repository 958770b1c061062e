#pragma once

// The layers act in training only, and otherwise return their input.

#include "ferry/export.hpp"
#include "ferry/model.hpp"
#include "ferry/reductions.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct DropoutOptions {
  /// The axes along which the choice varies; by default all. `{0, 1}` drops whole channels.
  Axes dims = {};
};

/// Each element becomes 0 with probability p, and is otherwise divided by 1 - p.
Tensor dropout(const Tensor& x, double p, const DropoutOptions& options = {});

/// `dropout` as a layer.
struct Dropout {
  double p;
  DropoutOptions options;
  ModeSwitch mode;
  FERRY_LAYER(mode)

  explicit Dropout(double p, const DropoutOptions& options = {});
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

/// Dropout for `selu` networks, which keeps a mean of 0 and a variance of 1.
/// Each element becomes s = selu(-infinity) with probability p; then y = a * (that - p * s), where
/// a = 1 / sqrt((1 - p) * (1 + p * s^2)). With p = 1, y is 0.
struct AlphaDropout {
  double p;
  ModeSwitch mode;
  FERRY_LAYER(mode)

  explicit AlphaDropout(double p);
  Tensor operator()(const Tensor& x) const;
  std::string description() const;
};

}  // namespace ferry
FERRY_EXPORT_END
