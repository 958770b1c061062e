// They draw from the device's own stream, which `seed` decides. ONNX names no generator, so a
// node's seed could not give the numbers that it gives elsewhere.

#include "ferry/random.hpp"

#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

/// What a draw is to be like. It is f32 for a half, which is rounded only at the end.
Tensor model_for(const Call& call, const Shape& shape, DType dtype) {
  return filled(call.placed(zeros({0}, dtype == DType::f64 ? dtype : DType::f32)),
                checked_shape(shape), 0);
}

template <bool is_normal>
Lowering prepare_random(Attributes& attributes) {
  attributes.ignore("seed");
  const bool has_shape = !attributes.has_input(0);
  if (has_shape) attributes.require("shape");
  const Integers shape = has_shape ? attributes.sizes("shape", 0) : Integers();
  const double shift = attributes.real(is_normal ? "mean" : "low", 0);
  const double scale = is_normal ? attributes.real("scale", 1) : attributes.real("high", 1) - shift;
  return [=, given = attributes.dtype("dtype")](const Call& call) {
    const DType dtype = given.value_or(has_shape ? DType::f32 : call.declared_dtype(0));
    expect(is_floating(dtype), "a type of reals, found {}", dtype);
    const Tensor like = model_for(call, has_shape ? Shape(shape) : call.shape(0), dtype);
    return ((is_normal ? randn_like(like) : rand_like(like)) * scale + shift).to(dtype);
  };
}

Lowering prepare_bernoulli(Attributes& attributes) {
  attributes.ignore("seed");
  return [dtype = attributes.dtype("dtype")](const Call& call) {
    const Tensor draws = rand_like(model_for(call, call.shape(0), call.dtype(0)));
    return (draws < call[0]).to(dtype.value_or(call.dtype(0)));
  };
}

Lowering prepare_multinomial(Attributes& attributes) {
  attributes.ignore("seed");
  const int64_t samples = attributes.has("sample_size") ? attributes.count("sample_size") : 1;
  return [=, dtype = attributes.dtype("dtype").value_or(DType::i32)](const Call& call) {
    const Shape& shape = call.shape(0);
    expect(shape.rank() == 2, "logits [batch, classes], found shape {}", shape);
    const Tensor logits = widened(call[0]), top = max(logits, {.axis = 1, .keep_axes = true});
    // Comparing first gives an infinite logit a weight too.
    const Tensor weights = where(logits == top, 1, exp(logits - top));
    return multinomial(weights, samples, {.replacement = true}).to(dtype);
  };
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", 15, "x", prepare_bernoulli, 1, true},
      {"Multinomial", 7, "x", prepare_multinomial, 1, true},
      {"RandomNormal", 1, "", prepare_random<true>, 1, true},
      {"RandomNormalLike", 1, "o", prepare_random<true>, 1, true},
      {"RandomUniform", 1, "", prepare_random<false>, 1, true},
      {"RandomUniformLike", 1, "o", prepare_random<false>, 1, true},
  };
}

}  // namespace ferry::onnx
