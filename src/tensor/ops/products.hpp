#pragma once

// `matmul` and the convolutions, with what layers add to their accumulators.

#include "ferry/convolution.hpp"
#include "ferry/tensor.hpp"
#include "ir/primitive.hpp"

namespace ferry {

/// What becomes of a product's accumulator, which for halves is f32.
struct Epilogue {
  /// Added before the result is rounded, so that only the sum has to fit the factors' dtype. For a
  /// convolution it has one value for each channel.
  Tensor bias = {};
  /// The result stays f32, for a caller that has more to do before it rounds.
  bool is_wide = false;
};

Tensor matmul_with(const Tensor& a, const Tensor& b, const Epilogue& epilogue);
/// The same, even where it is the last product of an attention.
Tensor matmul_as_written(const Tensor& a, const Tensor& b, const Epilogue& epilogue = {});
Tensor conv_with(const Tensor& x, const Tensor& weight, const ConvGeometry& geometry,
                 const Epilogue& epilogue);
Tensor conv_transpose_with(const Tensor& x, const Tensor& weight,
                           const ConvTransposeGeometry& geometry, const Epilogue& epilogue);

/// Throws if the two do not fit each other.
core::Convolution forward_convolution(const Tensor& x, const Tensor& weight,
                                      const ConvGeometry& geometry);

/// Does the primitive have to give its accumulator, with factors of this dtype?
bool needs_accumulator(const Epilogue& epilogue, DType factors);
/// `product` is the primitive's result, or a view of it. The bias broadcasts to its shape.
Tensor finished(const Tensor& product, const Epilogue& epilogue, DType factors);

}  // namespace ferry
