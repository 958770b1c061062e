// Operators that make tensors, change their type, or pass them on.

#include <cmath>

#include "ir/expr.hpp"
#include "onnx/lowering.hpp"

namespace ferry::onnx {
namespace {

template <class T>
Tensor list_of(const std::vector<T>& values) {
  return Tensor(values, {values.size()});
}

Lowering prepare_constant(Attributes& attributes) {
  Tensor value = attributes.tensor("value");
  if (attributes.has("value_int")) value = Tensor({attributes.integer("value_int", 0)}, {});
  if (attributes.has("value_ints")) value = list_of(attributes.integers("value_ints"));
  if (attributes.has("value_float")) value = full({}, attributes.real("value_float", 0));
  if (attributes.has("value_floats")) {
    value = list_of(attributes.reals("value_floats")).to(DType::f32);
  }
  if (!value.has_value()) attributes.require("value");
  return [=](const Call& /*call*/) { return value; };
}

Lowering prepare_constant_of_shape(Attributes& attributes) {
  const Tensor given = attributes.tensor("value");
  return [value = given.has_value() ? given : zeros({})](const Call& call) {
    return broadcast_to(call.placed(reshape(value, {})), checked_shape(call.integers(0)));
  };
}

/// The other attributes are for 8-bit floats.
void ignore_rounding(Attributes& attributes) {
  attributes.ignore("saturate");
  attributes.ignore("round_mode");
}

Lowering prepare_cast(Attributes& attributes) {
  ignore_rounding(attributes);
  attributes.require("to");
  return [to = attributes.dtype("to")](const Call& call) {
    // A cast to the type that the file has already is none, whatever that has become since.
    const bool is_idle = *to == DType::f32 && call.declared_dtype(0) == DType::f32;
    return is_idle ? call[0] : call[0].to(*to);
  };
}

Lowering prepare_cast_like(Attributes& attributes) {
  ignore_rounding(attributes);
  return [](const Call& call) { return call.exactly(0).to(call.declared_dtype(1)); };
}

Lowering prepare_shape(Attributes& attributes) {
  const int64_t start = attributes.integer("start", 0), end = attributes.integer("end", INT64_MAX);
  return [=](const Call& call) {
    return slice(list_of(Integers(call.shape(0).begin(), call.shape(0).end())), 0, {start, end});
  };
}

Results size(const Call& call) { return Tensor({call.shape(0).elements()}, {}); }

Lowering prepare_range(Attributes& attributes) {
  attributes.ignore("stash_type");
  return [](const Call& call) {
    const DType dtype = call.dtype(0);
    const DType wide = is_floating(dtype) ? core::compute_type(dtype) : DType::i64;
    const Tensor start = call.on_host(0).to(wide), step = call.on_host(2).to(wide);
    const double count =
        std::ceil((call.on_host(1).to(wide) - start).item<double>() / step.item<double>());
    expect(count < 0x1p53, "a range that ends, found one of {} steps", count);
    const Tensor places = arange(static_cast<int64_t>(std::max(count, 0.0)));
    return (reshape(start, {}) + places.to(wide) * reshape(step, {})).to(dtype);
  };
}

Lowering prepare_eye_like(Attributes& attributes) {
  return [dtype = attributes.dtype("dtype"), k = attributes.integer("k", 0)](const Call& call) {
    const Shape& shape = call.shape(0);
    expect(shape.rank() == 2, "a matrix, found shape {}", shape);
    return eye(shape[0], {shape[1], k, dtype.value_or(call.dtype(0)), call.device()});
  };
}

Lowering prepare_one_hot(Attributes& attributes) {
  return [given = attributes.integer("axis", -1)](const Call& call) {
    const int axis = resolve_axis(given, call.shape(0), 1);
    const int64_t depth = call.integer(1);
    const Tensor labels = unsqueeze(call[0].to(DType::i64), axis), values = reshape(call[2], {2});
    const Tensor classes = call.positions(depth, labels.rank() - axis);
    return where((labels == classes) | (labels == classes - depth), select(values, 0, 1),
                 select(values, 0, 0));
  };
}

/// Only the branch that is chosen has run. See `flattened`.
Lowering prepare_if(Attributes& attributes) {
  attributes.ignore("then_branch");
  attributes.ignore("else_branch");
  return [](const Call& call) -> Results {
    const size_t chosen = call.integer(0) != 0 ? 1 : 2;
    if (call.is_sequence(chosen)) return call.sequence(chosen);
    return call[chosen];
  };
}

}  // namespace

Operators value_operators() {
  return {
      {"Cast", 6, "x", prepare_cast},        {"CastLike", 15, "xo", prepare_cast_like},
      {"Constant", 1, "", prepare_constant}, {"ConstantOfShape", 9, "h", prepare_constant_of_shape},
      {"EyeLike", 9, "o", prepare_eye_like}, {"Identity", 1, "x", unary<identity>},
      {"If", 1, "hxx", prepare_if},          {"OneHot", 9, "xhs", prepare_one_hot},
      {"Range", 11, "hhh", prepare_range},   {"Shape", 1, "o", prepare_shape},
      {"Size", 1, "o", plain<size>},
  };
}

}  // namespace ferry::onnx
