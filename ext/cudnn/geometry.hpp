#pragma once

#include <variant>
#include <vector>

#include "device/candidate.hpp"

namespace ferry::core::cudnn {

struct TensorGeometry {
  std::vector<int> sizes, strides;
  bool channels_last;
};

/// A convolution in cuDNN's terms: 32-bit numbers, two or three spatial axes, even padding.
struct Geometry {
  TensorGeometry input, weight, output;
  std::vector<int> pad, stride, dilation;
  int groups;
};

/// For a problem whose loads are plain.
std::variant<Geometry, Refusal> geometry_of(const Problem& problem);

}  // namespace ferry::core::cudnn
