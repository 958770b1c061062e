#pragma once

// Between labels and the rows of zeros and a one that stand for them.

#include <type_traits>
#include <vector>

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// Integer labels [...] as f32 [..., classes]: 1 at the label, else 0. `axis` puts the classes
/// elsewhere in the result, as 1 does for images.
/// A label outside 0 to classes - 1 is an error, which a GPU throws at this thread's next call
/// that waits for it, as it does for `gather`.
Tensor one_hot(const Tensor& labels, int64_t classes, int axis = -1);

/// The position of the first maximum along the axis of the classes, as i64 without that axis.
Tensor one_cold(const Tensor& y);
Tensor one_cold(const Tensor& y, int axis);

namespace detail {

template <class T>
int64_t position_among(const std::vector<T>& labels, const T& label) {
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] == label) return static_cast<int64_t>(i);
  }
  return -1;
}

/// -1 stands for a value that is not among the labels.
Tensor encode_positions(const std::vector<int64_t>& positions, size_t classes);
std::vector<int64_t> decode_positions(const Tensor& y, size_t classes);

template <class T>
Tensor encode_labels(const std::vector<T>& data, const std::vector<T>& labels, int64_t otherwise) {
  std::vector<int64_t> positions;
  positions.reserve(data.size());
  for (const T& label : data) {
    const int64_t position = position_among(labels, label);
    positions.push_back(position < 0 ? otherwise : position);
  }
  return encode_positions(positions, labels.size());
}

Tensor only_row(const Tensor& rows);

}  // namespace detail

/// For labels of any type with `==`: f32 [data's size, labels' size], on the CPU. A value that is
/// not among the labels throws, or counts as `otherwise` if that is given.
template <class T>
Tensor one_hot_batch(const std::vector<T>& data,
                     const std::vector<std::type_identity_t<T>>& labels) {
  return detail::encode_labels(data, labels, -1);
}

template <class T>
Tensor one_hot_batch(const std::vector<T>& data, const std::vector<std::type_identity_t<T>>& labels,
                     const std::type_identity_t<T>& otherwise) {
  return detail::encode_labels(data, labels, detail::position_among(labels, otherwise));
}

/// Likewise for one value: f32 [labels' size].
template <class T>
Tensor one_hot(const std::type_identity_t<T>& label, const std::vector<T>& labels) {
  return detail::only_row(one_hot_batch<T>({label}, labels));
}

template <class T>
Tensor one_hot(const std::type_identity_t<T>& label, const std::vector<T>& labels,
               const std::type_identity_t<T>& otherwise) {
  return detail::only_row(one_hot_batch<T>({label}, labels, otherwise));
}

/// The label of the first maximum in each row of `y`: [..., labels' size]. Waits for the device.
template <class T>
std::vector<T> one_cold(const Tensor& y, const std::vector<T>& labels) {
  std::vector<T> found;
  for (const int64_t position : detail::decode_positions(y, labels.size())) {
    found.push_back(labels[position]);
  }
  return found;
}

struct SmoothingOptions {
  int axis = -1;        ///< The axis of the classes.
  bool binary = false;  ///< Each element is a target of its own, with two classes.
};

/// y * (1 - alpha) + alpha / classes, for one-hot targets and 0 < alpha < 1.
Tensor label_smoothing(const Tensor& y, double alpha, const SmoothingOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
