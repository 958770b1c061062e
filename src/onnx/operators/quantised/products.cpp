#include "base/arithmetic.hpp"
#include "onnx/operators/quantised/codes.hpp"

namespace ferry::onnx {
namespace {

Results integer_product(const Call& call) {
  return integer_matmul({call[0], by_row(call[2])}, {call[1], call[3]}, DType::i32);
}

Lowering prepare_integer_conv(Attributes& attributes) {
  return [geometry = conv_geometry(attributes)](const Call& call) {
    return integer_conv({call[0], call[2]}, {call[1], call[3]},
                        geometry(call.shape(0), call.shape(1)), DType::i32);
  };
}

/// On the scale at this input, with the zero point that follows it.
Tensor requantised(const Tensor& y, const Call& call, size_t scale) {
  return quantised(y, call[scale], call[scale + 1],
                   call.dtype(call.has(scale + 1) ? scale + 1 : 0));
}

/// An i32 bias has the scale of the sums.
Tensor real_bias(const Tensor& bias, const Quantised& a, const Quantised& b) {
  return bias.to(DType::f32) * (scalar_if_single(a.scale) * scalar_if_single(b.scale));
}

Results linear_product(const Call& call) {
  return requantised(quantised_matmul(Quantised::from(call, 0), Quantised::from(call, 3)), call, 6);
}

Lowering prepare_linear_conv(Attributes& attributes) {
  return [geometry = conv_geometry(attributes)](const Call& call) {
    const Quantised x = Quantised::from(call, 0), weight = Quantised::from(call, 3);
    Tensor y = quantised_conv(x, weight, geometry(call.shape(0), call.shape(3)));
    if (call.has(8)) y += along_axis(real_bias(reshape(call[8], {y.size(1)}), x, weight), y, 1);
    return requantised(y, call, 6);
  };
}

Lowering prepare_gemm(Attributes& attributes) {
  const bool turns_a = attributes.flag("transA"), turns_b = attributes.flag("transB");
  return [=, alpha = attributes.real("alpha", 1)](const Call& call) {
    Quantised a = Quantised::from(call, 0), b = Quantised::from(call, 3);
    if (turns_a) a.values = transpose(a.values);
    if (turns_b) b.values = transpose(b.values);
    Tensor y = quantised_matmul(a, b);
    if (call.has(6)) y += real_bias(call[6], a, b);
    return call.has(7) ? requantised(y * alpha, call, 7) : y * alpha;
  };
}

Results dynamic_product(const Call& call) {
  return plus_bias(quantised_matmul(dynamically_quantised(call[0]), Quantised::from(call, 1)),
                   call[4]);
}

Results product_to_reals(const Call& call) {
  return plus_bias(quantised_matmul({call[0], call[2], call[4]}, {call[1], call[3], call[5]}),
                   call[6]);
}

Lowering prepare_blockwise(Attributes& attributes) {
  const int64_t depth = attributes.count("K"), columns = attributes.count("N");
  const int64_t bits = attributes.integer("bits", 4), block_size = attributes.count("block_size");
  if (bits != 2 && bits != 4 && bits != 8) attributes.refuse(fmt::format("with bits = {}", bits));
  if (block_size % 4 != 0) attributes.refuse(fmt::format("with block_size = {}", block_size));
  if (attributes.has_input(4)) attributes.refuse("with g_idx");
  if (attributes.flag("weight_prepacked")) attributes.refuse("with weights packed for one device");
  // That level lets the input be quantised to 8 bits.
  const bool may_round = attributes.integer("accuracy_level", 0) == 4;
  return [=](const Call& call) {
    const int64_t blocks = core::ceil_div(depth, block_size);
    expect(call[0].size(-1) == depth && call.dtype(1) == DType::u8,
           "an input with {} features and weights of u8, found {} and {}", depth, call.shape(0),
           call.dtype(1));
    Tensor zeros = call[3];
    if (zeros.has_value() && !is_floating(zeros.dtype())) {
      const int64_t bytes = core::ceil_div(blocks * bits, 8);
      zeros = slice(
          reshape(unpacked(reshape(zeros, {columns, bytes}), bits), {columns, bytes * 8 / bits}), 1,
          {0, blocks});
    }
    const BlockwiseWeights weights = {reshape(call[1], {columns, blocks, block_size * bits / 8}),
                                      reshape(call[2], {columns, blocks}),
                                      zeros.has_value() ? reshape(zeros, {columns, blocks}) : zeros,
                                      bits};
    return plus_bias(blockwise_matmul(call[0], weights, may_round), call[5]);
  };
}

}  // namespace

Operators quantised_product_operators() {
  return {
      {"ConvInteger", 10, "qqXX", prepare_integer_conv},
      {"MatMulInteger", 10, "qqXX", plain<integer_product>},
      {"QLinearConv", 10, "qsxqsxsxQ", prepare_linear_conv},
      {"QLinearMatMul", 10, "qsxqsxsx", plain<linear_product>},
      {"com.microsoft.DynamicQuantizeMatMul", 0, "xqsXW", plain<dynamic_product>},
      {"com.microsoft.MatMulIntegerToFloat", 0, "qqssXXW", plain<product_to_reals>},
      {"com.microsoft.MatMulNBits", 0, "xqsQXW", prepare_blockwise},
      {"com.microsoft.QGemm", 0, "qsxqsxQSX", prepare_gemm},
  };
}

}  // namespace ferry::onnx
