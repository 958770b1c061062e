#include "tensor/ops/promotion.hpp"

#include <algorithm>

#include "ferry/autocast.hpp"
#include "tensor/apply.hpp"

namespace ferry {

DType promoted(DType a, DType b) {
  // DType lists each kind from the widest down, the floats first. Two pairs have no wider member.
  const DType wider = std::min(a, b);
  const DType narrower = std::max(a, b);
  if (wider == DType::f16 && narrower == DType::bf16) return DType::f32;
  if (wider == DType::i8 && narrower == DType::u8) return DType::i16;
  return wider;
}

DType product_dtype(DType a, DType b) {
  const DType dtype = as_floating(promoted(a, b));
  return dtype == DType::f32 ? Autocast::current() : dtype;
}

const Tensor* Arguments::tensor_in(const TensorOrNumber& value) {
  return value.kind_ == TensorOrNumber::Kind::tensor ? &value.tensor_ : nullptr;
}

DType Arguments::common_dtype(std::initializer_list<const TensorOrNumber*> values) {
  DType dtype = DType::boolean;
  bool has_real = false;
  bool has_integer = false;
  for (const TensorOrNumber* value : values) {
    if (const Tensor* tensor = tensor_in(*value)) dtype = promoted(dtype, tensor->dtype());
    has_real = has_real || value->kind_ == TensorOrNumber::Kind::real;
    has_integer = has_integer || value->kind_ == TensorOrNumber::Kind::integer;
  }
  if (has_real) return as_floating(dtype);
  return has_integer && dtype == DType::boolean ? DType::i64 : dtype;
}

bool Arguments::overflows(const TensorOrNumber& value, DType dtype) {
  return value.kind_ == TensorOrNumber::Kind::integer && !core::holds(dtype, value.integer_);
}

core::Term Arguments::add(const TensorOrNumber& value, DType dtype) {
  if (value.kind_ == TensorOrNumber::Kind::real) return expr.real(value.real_, dtype);
  if (value.kind_ == TensorOrNumber::Kind::integer) return expr.integer(value.integer_, dtype);
  tensors.push_back(value.tensor_);
  return expr.cast(expr.input(static_cast<int>(tensors.size()) - 1, value.tensor_.dtype()), dtype);
}

Tensor Arguments::apply(core::Term result) const {
  if (tensors.empty())
    throw ShapeError("This operation needs at least one tensor, found only numbers.");
  return apply_map(result, tensors);
}

}  // namespace ferry
