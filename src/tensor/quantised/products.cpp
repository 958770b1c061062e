#include "tensor/quantised/products.hpp"

#include <bit>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "ir/quantised.hpp"
#include "tensor/apply.hpp"
#include "tensor/interning.hpp"
#include "tensor/ops/composite.hpp"
#include "tensor/ops/products.hpp"

namespace ferry {
namespace {

using core::joined;
using core::subshape;
using Multiply = std::function<Tensor(const Tensor&, const Tensor&)>;

void check(const char* function, const Codes& codes) {
  const DType dtype = codes.values.dtype();
  if (dtype != DType::u8 && dtype != DType::i8)
    throw ShapeError(fmt::format("{}: expected u8 or i8, found {}.", function, dtype));
  if (codes.zero.has_value() &&
      (is_floating(codes.zero.dtype()) ||
       (codes.zero.elements() != 1 &&
        core::broadcast_shapes(codes.zero.shape(), codes.values.shape()) !=
            codes.values.shape()))) {
    throw ShapeError(fmt::format("{}: expected integer zero points for shape {}, found {} {}.",
                                 function, codes.values.shape(), codes.zero.dtype(),
                                 codes.zero.shape()));
  }
}

/// As i32, and without axes if there is only one.
Tensor zero_of(const Codes& codes) {
  if (!codes.zero.has_value())
    return constant(*Internals::data(codes.values).device, {}, 0, DType::i32);
  return (codes.zero.elements() == 1 ? reshape(codes.zero, {}) : codes.zero).to(DType::i32);
}

Tensor centred(const Codes& codes) {
  return codes.values.to(DType::f32) - zero_of(codes).to(DType::f32);
}

/// An f32 sum is exact below 2^24, so a long one is taken for a few bits of `a` at a time.
Tensor by_reals(const Codes& a, const Codes& b, int64_t depth, DType sums,
                const Multiply& multiply) {
  Tensor rest = centred(a);
  const Tensor right = centred(b);
  if (sums == DType::f32) return multiply(rest, right);
  const auto room = static_cast<uint64_t>((1 << 24) / 255 / std::max<int64_t>(depth, 1));
  const auto base = static_cast<int64_t>(std::bit_floor(room));
  if (base < 4) return multiply(rest.to(DType::f64), right.to(DType::f64)).to(DType::i64).to(sums);
  Tensor total;
  for (int64_t unit = 1;; unit *= base) {
    const bool is_last = unit * base >= 256;
    const Tensor high = floor(rest / base);
    // A library's convolution may go through a transform, and be a little out.
    const Tensor exact = multiply(is_last ? rest : rest - high * base, right);
    const Tensor below = floor(exact);
    const Tensor part = where(exact - below < 0.5, below, below + 1).to(DType::i32) * unit;
    total = total.has_value() ? total + part : part;
    if (is_last) return total;
    rest = high;
  }
}

/// Holds nothing unless the device claims it. The right zero points broadcast to the result.
Tensor run_whole(const core::Primitive& product, const Codes& a, const Codes& b) {
  const core::Operand factors[] = {Internals::data(a.values).operand,
                                   Internals::data(b.values).operand};
  const core::Composite op = core::IntegerProduct::composite(product, factors);
  std::vector<Tensor> inputs = {a.values, b.values, zero_of(a),
                                broadcast_to(zero_of(b), op.result.shape())};
  if (!is_claimed(op, inputs)) return {};
  if (a.values.dtype() == DType::i8) {
    inputs[0] = (a.values.to(DType::i32) + 128).to(DType::u8);
    inputs[2] += 128;
  }
  return ferry::apply(op, std::span<const Tensor>(inputs));
}

Tensor matmul_whole(Codes a, Codes b) {
  const Shape left = a.values.shape(), right = b.values.shape();
  const Tensor zeros = zero_of(b);
  if (left.rank() < 2 || right.rank() < 2 || a.values.size(-1) != b.values.size(-2) ||
      zero_of(a).rank() > 0 || (zeros.rank() > 1 && zeros.size(-2) != 1)) {
    return {};
  }
  const auto batch_of = [](const Shape& shape) { return subshape(shape, 0, shape.rank() - 2); };
  const std::optional<Shape> batch = core::broadcast_shapes(batch_of(left), batch_of(right));
  if (!batch) return {};
  const int64_t rows = a.values.size(-2), depth = a.values.size(-1), columns = b.values.size(-1);
  a.values = right.rank() == 2 ? reshape(a.values, {batch->elements() * rows, depth})
                               : broadcast_to(a.values, joined(*batch, {rows, depth}));
  if (right.rank() > 2) b.values = broadcast_to(b.values, joined(*batch, {depth, columns}));
  const Tensor sums = run_whole(core::Matmul{}, a, b);
  return sums.has_value() ? reshape(sums, joined(*batch, {rows, columns})) : sums;
}

Tensor blockwise_decomposition(const std::vector<Tensor>& inputs, int64_t bits) {
  using enum core::BlockwiseProduct::Input;
  const Tensor matrix = dequantised({inputs[codes], inputs[scales], inputs[zeros], bits},
                                    inputs[x].size(1), inputs[x].dtype());
  return matmul_as_written(inputs[x], transpose(matrix), {.is_wide = true});
}

}  // namespace

Tensor integer_matmul(const Codes& a, const Codes& b, DType sums) {
  check("matmul", a);
  check("matmul", b);
  if (const Tensor whole = matmul_whole(a, b); whole.has_value()) return whole.to(sums);
  return by_reals(a, b, a.values.size(-1), sums,
                  [](const Tensor& x, const Tensor& y) { return matmul_as_written(x, y); });
}

Tensor integer_conv(const Codes& x, const Codes& weight, const ConvGeometry& geometry, DType sums) {
  const core::Convolution op = forward_convolution(x.values, weight.values, geometry);
  const Tensor zeros = zero_of(weight);
  if (zero_of(x).rank() > 0 || (zeros.rank() > 0 && zeros.shape() != Shape{op.weight[0]})) {
    throw ShapeError(
        fmt::format("conv: expected one zero point for the input, and one or {} for the weights.",
                    op.weight[0]));
  }
  const auto by_channel = [&](int later_axes) -> Codes {
    return {weight.values,
            reshape(zeros, joined({zeros.elements()}, core::repeated(later_axes, 1)))};
  };
  check("conv", x);
  check("conv", by_channel(op.spatial_rank() + 1));
  if (const Tensor whole = run_whole(op, x, by_channel(op.spatial_rank())); whole.has_value())
    return whole.to(sums);
  return by_reals(x, by_channel(op.spatial_rank() + 1),
                  subshape(op.weight, 1, op.weight.rank()).elements(), sums,
                  [&](const Tensor& a, const Tensor& b) { return conv(a, b, geometry); });
}

Tensor unpacked(const Tensor& bytes, int64_t bits) {
  if (bits == 8) return unsqueeze(bytes, -1);
  const DType dtype = bytes.dtype();
  const auto build = [&](core::ExprBuilder& b) {
    using enum core::ScalarOp;
    const auto number = [&](int64_t value) { return b.integer(value, DType::i32); };
    const core::Term shift =
        b.apply(multiply, b.cast(b.input(1, DType::i64), DType::i32), number(bits));
    const core::Term field =
        b.apply(bit_and, b.apply(shift_right, b.cast(b.input(0, dtype), DType::i32), shift),
                number((1 << bits) - 1));
    const core::Term sign = number(1 << (bits - 1));
    return b.cast(
        dtype == DType::i8 ? b.apply(subtract, b.apply(bit_xor, field, sign), sign) : field, dtype);
  };
  const Tensor places = iota(*Internals::data(bytes).device, core::row_major_layout({8 / bits}));
  return ferry::apply(
      core::Map{interned_map(build, dtype, bits).expr, core::row_major_order(bytes.rank() + 1)},
      {unsqueeze(bytes, -1), places});
}

Tensor dequantised(const BlockwiseWeights& weights, int64_t depth, DType dtype) {
  const auto& [codes, scales, zeros, bits] = weights;
  const auto per_block = [](const Tensor& values) {
    return reshape(values.to(DType::f32), joined(values.shape(), {1, 1}));
  };
  const Tensor fields = unpacked(codes, bits).to(DType::f32);
  const Tensor steps = zeros.has_value() ? fields - per_block(zeros) : fields - (1 << (bits - 1));
  const Tensor matrix = reshape((steps * per_block(scales)).to(dtype),
                                {fields.size(0), fields.size(1) * fields.size(2) * (8 / bits)});
  return slice(matrix, 1, {0, depth});
}

Tensor blockwise_matmul(const Tensor& x, const BlockwiseWeights& weights, bool may_round) {
  const auto& [codes, scales, zeros, bits] = weights;
  const int64_t columns = codes.size(0), block = codes.size(2) * 8 / bits;
  if (x.rank() == 0 || x.size(-1) > codes.size(1) * block ||
      x.size(-1) <= (codes.size(1) - 1) * block) {
    throw ShapeError(fmt::format("matmul: cannot multiply {} by {} blocks of {} weights.",
                                 x.shape(), codes.size(1), block));
  }
  const Shape leading = subshape(x.shape(), 0, x.rank() - 1);
  const Tensor rows = reshape(x, {leading.elements(), x.size(-1)});
  CompositeCall call{
      core::BlockwiseProduct{bits, may_round}.composite(rows.size(0), columns, x.size(-1)),
      {rows, in_order(codes, {0, 1, 2}),
       scales.dtype() == DType::f64 ? scales.to(DType::f32) : scales, zeros},
      [bits = bits](const std::vector<Tensor>& inputs) {
        return blockwise_decomposition(inputs, bits);
      }};
  // The kernel takes words of 16 weights at most, and sums a block in 32 bits.
  const bool suits_kernel = block % 16 == 0 && block <= 1 << 16 && x.dtype() != DType::f64;
  return reshape(suits_kernel ? apply_composite(call) : call.decomposition(call.inputs),
                 joined(leading, {columns}));
}

}  // namespace ferry
