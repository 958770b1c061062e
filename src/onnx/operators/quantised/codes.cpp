#include "onnx/operators/quantised/codes.hpp"

#include "base/arithmetic.hpp"
#include "ferry/padding.hpp"

namespace ferry::onnx {
namespace {

/// For an f32 within 2^22 of 0. After the addition, the last bit is worth one.
Tensor rounded(const Tensor& x) {
  constexpr double shift = 0x1.8p23;
  return x + shift - shift;
}

}  // namespace

Tensor scalar_if_single(const Tensor& x) {
  return x.has_value() && x.elements() == 1 ? reshape(x, {}) : x;
}

Tensor by_row(const Tensor& given) {
  const Tensor x = scalar_if_single(given);
  return x.has_value() && x.rank() == 1 ? unsqueeze(x, 1) : x;
}

Tensor Quantised::dequantised() const {
  expect(!is_floating(values.dtype()), "integers to dequantise, found {}", values.dtype());
  const Tensor factor = widened(scalar_if_single(scale)), steps = values.to(factor.dtype());
  return (zero.has_value() ? steps - scalar_if_single(zero).to(factor.dtype()) : steps) * factor;
}

Tensor quantised(const Tensor& x, const Tensor& scale, const Tensor& zero, DType dtype) {
  expect(!is_floating(dtype) && size_of(dtype) <= 2, "u8, i8 or i16 to quantise to, found {}",
         dtype);
  const core::IntegerRange range = core::range_of(dtype);
  const Tensor steps = rounded(x.to(DType::f32) / scalar_if_single(scale).to(DType::f32));
  const Tensor codes = zero.has_value() ? steps + scalar_if_single(zero).to(DType::f32) : steps;
  return minimum(maximum(codes, range.lowest), range.highest).to(dtype);
}

Quantised dynamically_quantised(const Tensor& given) {
  const Tensor x = given.to(DType::f32), all = x.elements() > 0 ? x : filled(x, {}, 0);
  const Tensor low = minimum(min(all), 0), high = maximum(max(all), 0);
  const Tensor scale = where(high == low, 1, (high - low) / 255);
  const Tensor zero = quantised(-low, scale, {}, DType::u8);
  return {quantised(x, scale, zero, DType::u8), scale, zero};
}

Tensor quantised_matmul(const Quantised& a, const Quantised& b) {
  return integer_matmul({a.values, by_row(a.zero)}, {b.values, b.zero}, DType::f32) *
         (by_row(a.scale).to(DType::f32) * scalar_if_single(b.scale).to(DType::f32));
}

Tensor quantised_conv(const Quantised& x, const Quantised& weight, const ConvGeometry& geometry) {
  const Tensor sums =
      integer_conv({x.values, x.zero}, {weight.values, weight.zero}, geometry, DType::f32);
  const int64_t count = weight.scale.elements();
  expect(x.scale.elements() == 1 && (count == 1 || count == sums.size(1)),
         "one scale for the input, and one or {} for the weights", sums.size(1));
  return sums * along_axis(reshape(x.scale, {}).to(DType::f32) *
                               reshape(weight.scale, {count}).to(DType::f32),
                           sums, 1);
}

Granularity::Granularity(Attributes& attributes)
    : axis(attributes.integer("axis", 1)), block_size(attributes.integer("block_size", 0)) {
  if (block_size < 0 || block_size > Attributes::largest_size)
    attributes.refuse(fmt::format("with block_size = {}", block_size));
}

Tensor Granularity::spread(const Quantised& given,
                           const std::function<Tensor(const Quantised&)>& f) const {
  const auto& [values, scale, zero] = given;
  const bool has_one_zero = !zero.has_value() || zero.elements() == 1;
  if (scale.elements() == 1 && has_one_zero) return f(given);
  const int along = axis_of(values, axis);
  const int64_t size = values.size(along);
  Shape wanted = block_size > 0 ? values.shape() : Shape{size};
  if (block_size > 0) wanted[along] = core::ceil_div(size, block_size);
  expect(scale.shape() == wanted && (has_one_zero || zero.shape() == wanted),
         "scales and zero points of shape {} for {}, found scales {}", wanted, values.shape(),
         scale.shape());
  const auto shaped = [&](const Tensor& x) {
    if (!x.has_value() || x.elements() == 1) return x;
    return block_size > 0 ? unsqueeze(x, along + 1) : along_axis(x, given.values, along);
  };
  if (block_size == 0) return f({values, shaped(scale), shaped(zero)});
  const int64_t each = std::min(block_size, size), spare = wanted[along] * each - size;
  const Tensor whole = spare > 0 ? pad_constant(values, {0, spare}, 0, {along}) : values;
  const Shape blocks = joined(joined(subshape(wanted, 0, along + 1), {each}),
                              subshape(wanted, along + 1, wanted.rank()));
  return slice(reshape(f({reshape(whole, blocks), shaped(scale), shaped(zero)}), whole.shape()),
               along, {0, size});
}

}  // namespace ferry::onnx
