#include "ferry/quantization.hpp"

#include <map>

#include "ferry/compile.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/embedding.hpp"
#include "ferry/gradient.hpp"
#include "ferry/indexing.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/adapting/layers_of.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/quantised/products.hpp"

namespace ferry {
namespace {

constexpr int64_t block = 32;

int64_t bits_of(Quantization kind) { return kind == Quantization::q4 ? 4 : 8; }

/// The codes and the scales of [rows, blocks, 32]. Scales are bf16, which has f32's range; the
/// codes are chosen after they are rounded, so that costs nothing.
std::pair<Tensor, Tensor> quantized(const Tensor& blocks, int64_t bits) {
  const ReduceOptions within = {.axis = -1, .keep_axes = true};
  const Tensor w = blocks.to(DType::f32);
  const double middle = 1 << (bits - 1);
  const auto steps_for = [&](const Tensor& scale) {
    const Tensor inverse = where(abs(scale) < 0x1p-126, 0, 1 / scale.to(DType::f32));
    return clip(floor(w * inverse + 0.5), -middle, middle - 1);
  };
  // The element that is furthest from 0 gets the code that has no opposite.
  const Tensor highest = max(w, within), lowest = min(w, within);
  Tensor scale = (where(highest > -lowest, highest, lowest) / -middle).to(DType::bf16);
  if (bits == 4) {
    // The least-squares scale for those codes.
    const Tensor steps = steps_for(scale);
    scale = (sum(w * (steps / 1024), within) / maximum(sum(steps * steps, within), 1) * 1024)
                .to(DType::bf16);
  }
  Tensor codes = (steps_for(scale) + middle).to(DType::u8);
  if (bits == 4)
    codes = slice(codes, -1, {.step = 2}) + slice(codes, -1, {.start = 1, .step = 2}) * 16;
  return {codes, squeeze(scale, -1)};
}

Tensor reals_of(const QuantizedMatrix& matrix, const Tensor& codes, const Tensor& scales) {
  return dequantised({codes, scales, {}, bits_of(matrix.kind())}, matrix.columns, matrix.dtype);
}

}  // namespace

QuantizedMatrix::QuantizedMatrix(const Tensor& matrix, Quantization kind)
    : columns(matrix.rank() == 2 ? matrix.size(1) : 0), dtype(matrix.dtype()) {
  if (matrix.rank() != 2 || !is_floating(dtype) || matrix.elements() == 0) {
    refuse("QuantizedMatrix",
           fmt::format("a floating matrix that is not empty, found {} {}", dtype, matrix.shape()));
  }
  const Tape::Pause unrecorded;
  static const auto& compiled = *new auto(compile(quantized));
  Tensor whole = matrix;
  if (columns % block != 0)
    whole = concatenate({whole, filled(whole, {whole.size(0), block - columns % block}, 0)}, 1);
  const auto [found, steps] = compiled(reshape(whole, {whole.size(0), -1, block}), bits_of(kind));
  if (!min(isfinite(steps)).item<bool>())
    throw Error("QuantizedMatrix: expected finite weights, found NaN or infinity.");
  codes = State(found);
  scales = State(steps);
}

Quantization QuantizedMatrix::kind() const {
  return codes.size(2) == block ? Quantization::q8 : Quantization::q4;
}

Tensor QuantizedMatrix::dequantized() const { return reals_of(*this, codes, scales); }

Tensor QuantizedMatrix::rows(const Tensor& indices) const {
  const Tensor flat = reshape(indices, {indices.elements()});
  return reshape(reals_of(*this, gather(codes, flat), gather(scales, flat)),
                 core::joined(indices.shape(), {columns}));
}

Tensor quantized_product(const Tensor& x, const QuantizedMatrix& matrix) {
  // The slope is that of the product as it is written, so training does not round.
  return blockwise_matmul(x, {matrix.codes, matrix.scales, {}, bits_of(matrix.kind())},
                          !Tape::any_is_active());
}

void detail::quantize_layers(const Fields& fields, Quantization kind) {
  // The keys keep the cells alive, so that no address is used twice.
  std::map<std::shared_ptr<CellData>, QuantizedMatrix> done;
  const auto quantize = [&](auto& layer, Quantization own) {
    if (!layer.weight.has_value()) return;
    layer.quantized =
        done.try_emplace(Internals::data(layer.weight), layer.weight.value(), own).first->second;
    layer.weight = {};
  };
  for (const auto& [path, layer] : layers_of<Embedding>(fields)) quantize(*layer, Quantization::q8);
  for (const auto& [path, layer] : layers_of<Dense>(fields)) quantize(*layer, kind);
}

}  // namespace ferry
