#include "ferry/labels.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/functions/label_checks.hpp"
#include "nn/layer_support.hpp"
#include "tensor/diagnostics/bad_indices.hpp"

namespace ferry {

void check_labels(const char* caller, const Tensor& labels, int64_t classes,
                  const std::optional<int64_t>& ignore) {
  if (is_floating(labels.dtype())) {
    throw ShapeError(
        fmt::format("{}: expected integer labels, found {}. Convert them with .to(DType::i64).",
                    caller, labels.dtype()));
  }
  using In = const Tensor&;
  static const Pointwise is_bad([](In label, In count, In ignored) {
    return ((label < 0) | (label >= count)) & (label != ignored);
  });
  const Tensor wide = labels.to(DType::i64);
  complain_where(
      is_bad(wide, classes, ignore.value_or(0)), wide,
      {caller, "{0}: expected labels from 0 to {3} for {2} classes, found {1}.", classes});
}

Tensor unchecked_one_hot(const Tensor& labels, int64_t classes, int axis) {
  const Tensor label = unsqueeze(labels.to(DType::i64), axis);
  const Tensor index = along_axis(arange(classes).to(labels.device()), label, axis);
  return where((label >= 0) & (label < classes), (label == index).to(DType::f32), NAN);
}

Tensor one_hot(const Tensor& labels, int64_t classes, int axis) {
  if (classes < 1) {
    throw ShapeError(fmt::format("one_hot: expected at least one class, found {}.", classes));
  }
  check_labels("one_hot", labels, classes);
  return unchecked_one_hot(labels, classes, resolve_axis(axis, labels.shape(), 1));
}

Tensor one_cold(const Tensor& y) { return one_cold(y, -1); }

Tensor one_cold(const Tensor& y, int axis) { return argmax(y, {.axis = axis}); }

Tensor detail::encode_positions(const std::vector<int64_t>& positions, size_t classes) {
  const auto unknown = std::find(positions.begin(), positions.end(), -1);
  if (unknown != positions.end()) {
    throw Error(fmt::format(
        "one_hot: value number {} (from 0) is not among the {} labels. Add it to them, or give one "
        "of them as a default.",
        unknown - positions.begin(), classes));
  }
  return one_hot(Tensor(positions, {positions.size()}), static_cast<int64_t>(classes));
}

std::vector<int64_t> detail::decode_positions(const Tensor& y, size_t classes) {
  if (y.rank() == 0 || y.size(-1) != classes) {
    throw ShapeError(fmt::format(
        "one_cold: expected a last axis of size {}, one for each label, found shape {}.", classes,
        y.shape()));
  }
  return one_cold(y).to_vector<int64_t>();
}

Tensor detail::only_row(const Tensor& rows) { return squeeze(rows, 0); }

Tensor label_smoothing(const Tensor& y, double alpha, const SmoothingOptions& options) {
  if (!(alpha > 0 && alpha < 1)) {
    throw Error(fmt::format("label_smoothing: expected 0 < alpha < 1, found {}.", alpha));
  }
  static const Pointwise smoothed([](const Tensor& target, const Tensor& kept,
                                     const Tensor& share) { return target * kept + share; });
  return smoothed(y, 1 - alpha, alpha / (options.binary ? 2 : y.size(options.axis)));
}

}  // namespace ferry
