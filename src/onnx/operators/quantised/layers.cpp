// ONNX Runtime's QLinear operators that are not products. Each dequantises, does the work in f32
// and quantises again, which fuses into one kernel.

#include "onnx/operators/quantised/codes.hpp"

namespace ferry::onnx {
namespace {

Tensor real_input(const Call& call, size_t first) {
  return Quantised::from(call, first).dequantised();
}

/// `f` takes `count` inputs, and the result's scale and zero point follow theirs.
Lowering between_conversions(Lowering f, size_t count) {
  return [f = std::move(f), count](const Call& call) {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < count; ++i) inputs.push_back(real_input(call, 3 * i));
    return quantised(f(call.with(inputs)).tensors[0], call[3 * count], call[3 * count + 1],
                     call.dtype(0));
  };
}

Lowering pool(Attributes& attributes, std::string_view name) {
  const bool has_channels_last = attributes.flag("channels_last");
  return between_conversions(
      [=, f = lowering_of(name, attributes)](const Call& call) -> Results {
        if (!has_channels_last) return f(call);
        const int last = call.shape(0).rank() - 1;
        const Tensor x = permute(call[0], joined({0, last}, axes_from(1, last)));
        return permute(f(call.with({x})).tensors[0], core::channels_last_order(last + 1));
      },
      1);
}

Lowering prepare_add(Attributes& attributes) {
  return between_conversions(lowering_of("Add", attributes), 2);
}
Lowering prepare_mul(Attributes& attributes) {
  return between_conversions(lowering_of("Mul", attributes), 2);
}
Lowering prepare_sigmoid(Attributes& attributes) {
  return between_conversions(lowering_of("Sigmoid", attributes), 1);
}
Lowering prepare_leaky_relu(Attributes& attributes) {
  return between_conversions(lowering_of("LeakyRelu", attributes), 1);
}
Lowering prepare_average_pool(Attributes& attributes) { return pool(attributes, "AveragePool"); }
Lowering prepare_global_pool(Attributes& attributes) {
  return pool(attributes, "GlobalAveragePool");
}

Lowering prepare_softmax(Attributes& attributes) {
  const bool joins_axes = attributes.count("opset") < 13;
  return between_conversions(
      [=, given = attributes.integer("axis", -1)](const Call& call) {
        const Shape& shape = call.shape(0);
        const int axis = resolve_axis(given, shape);
        const Shape rows =
            joined(subshape(shape, 0, axis), {subshape(shape, axis, shape.rank()).elements()});
        return reshape(softmax(reshape(call[0], joins_axes ? rows : shape), axis), shape);
      },
      1);
}

Lowering prepare_concat(Attributes& attributes) {
  attributes.require("axis");
  return [axis = attributes.integer("axis", 0)](const Call& call) {
    expect(call.size() % 3 == 2, "a scale and a zero point for each tensor");
    std::vector<Tensor> parts;
    for (size_t i = 2; i < call.size(); i += 3)
      parts.push_back(quantised(real_input(call, i), call[0], call[1], call.dtype(1)));
    return concatenate(parts, axis_of(parts[0], axis));
  };
}

Results choose(const Call& call) {
  return quantised(where(call[0], real_input(call, 1), real_input(call, 4)), call[7], call[8],
                   call.dtype(1));
}

}  // namespace

Operators quantised_layer_operators() {
  return {
      {"com.microsoft.QLinearAdd", 0, "qsXqsXsX", prepare_add},
      {"com.microsoft.QLinearAveragePool", 0, "qsXsX", prepare_average_pool},
      {"com.microsoft.QLinearConcat", 0, "sxs*", prepare_concat},
      {"com.microsoft.QLinearGlobalAveragePool", 0, "qsxsx", prepare_global_pool},
      {"com.microsoft.QLinearLeakyRelu", 0, "qsXsX", prepare_leaky_relu},
      {"com.microsoft.QLinearMul", 0, "qsXqsXsX", prepare_mul},
      {"com.microsoft.QLinearSigmoid", 0, "qsXsX", prepare_sigmoid},
      {"com.microsoft.QLinearSoftmax", 0, "qsXsx", prepare_softmax},
      {"com.microsoft.QLinearWhere", 0, "xqsxqsxsx", plain<choose>},
  };
}

}  // namespace ferry::onnx
