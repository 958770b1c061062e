#pragma once

#include "ferry/tensor.hpp"

namespace ferry::onnx {

struct Complex {
  Tensor real;
  Tensor imaginary = {};  ///< Holds nothing for a real signal.
};

/// The first `bins` of the discrete Fourier transform along the last axis, in n log n time.
Complex fourier_transform(const Complex& x, int64_t bins);

}  // namespace ferry::onnx
