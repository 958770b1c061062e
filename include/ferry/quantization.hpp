#pragma once

// Weights in 8 or 4 bits, for Dense and Embedding layers.

#include "ferry/export.hpp"
#include "ferry/model.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

enum class Quantization { q8, q4 };

/// A matrix whose rows are cut into blocks of 32. An element is its block's scale times its code
/// less 128, or in q4 less 8. It is not trained.
/// codes: u8 [rows, blocks, 32 or 16], with the earlier of two in the low bits.
/// scales: [rows, blocks].
struct QuantizedMatrix {
  State codes, scales;
  int64_t columns;
  DType dtype;  ///< The matrix's own, in which it is multiplied.
  FERRY_LAYER(codes, scales)

  /// On the matrix's device. Throws if an element is not finite.
  QuantizedMatrix(const Tensor& matrix, Quantization kind);

  Shape shape() const { return {codes.size(0), columns}; }
  Quantization kind() const;
  /// The matrix that it stands for.
  Tensor dequantized() const;
  /// `gather(dequantized(), indices)`
  Tensor rows(const Tensor& indices) const;
};

namespace detail {
void quantize_layers(const Fields& fields, Quantization kind);
}  // namespace detail

/// A model in which each Dense and Embedding has its weight quantized. Embeddings, and the layers
/// that are tied to them, get 8 bits either way. It shares its other parameters with this one.
template <detail::HasFields Model>
[[nodiscard]] Model with_quantized_weights(Model model, Quantization kind) {
  detail::quantize_layers(detail::Fields(model), kind);
  return model;
}

}  // namespace ferry
FERRY_EXPORT_END
