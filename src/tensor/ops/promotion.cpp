#include "tensor/ops/promotion.hpp"

#include "ferry/autocast.hpp"
#include "tensor/apply.hpp"

namespace ferry {
namespace {

/// Has `a` the range and the precision of `b`? Any float counts as covering an integer.
bool covers(DType a, DType b) {
  if (is_floating(a) != is_floating(b)) return is_floating(a);
  if (is_floating(a)) {
    const core::DTypeRow &wide = core::row_of(a), &narrow = core::row_of(b);
    return wide.exponent_bits >= narrow.exponent_bits && wide.mantissa_bits >= narrow.mantissa_bits;
  }
  const core::IntegerRange wide = core::range_of(a), narrow = core::range_of(b);
  return wide.lowest <= narrow.lowest && wide.highest >= narrow.highest;
}

}  // namespace

DType promoted(DType a, DType b) {
  if (covers(a, b)) return a;
  if (covers(b, a)) return b;
  // Such as f16 and bf16, or i8 and u8: the narrowest dtype of their kind that covers both.
  DType narrowest = is_floating(a) ? DType::f64 : DType::i64;
  for (const core::DTypeRow& row : core::dtype_rows) {
    if (covers(narrowest, row.dtype) && covers(row.dtype, a) && covers(row.dtype, b))
      narrowest = row.dtype;
  }
  return narrowest;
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
  return expr.cast(expr.input(tensors++, value.tensor_.dtype()), dtype);
}

void Arguments::describe(const TensorOrNumber& value, MemoKey& key) {
  if (value.kind_ == TensorOrNumber::Kind::tensor) {
    key.add(Internals::data(value.tensor_).operand.dtype);
  } else if (value.kind_ == TensorOrNumber::Kind::real) {
    key.add(-1, value.real_);
  } else {
    key.add(-2, value.integer_);
  }
}

Tensor Arguments::apply(const core::Primitive& map, std::span<const TensorOrNumber* const> values) {
  const auto is_tensor = [](const TensorOrNumber* value) { return tensor_in(*value) != nullptr; };
  const auto count = std::ranges::count_if(values, is_tensor);
  if (count == 0) throw ShapeError("This operation needs at least one tensor, found only numbers.");
  if (count == 1) return ferry::apply(map, (*std::ranges::find_if(values, is_tensor))->tensor_);
  std::array<Tensor, 4> tensors;
  auto next = tensors.begin();
  for (const TensorOrNumber* value : values) {
    if (is_tensor(value)) *next++ = value->tensor_;
  }
  return ferry::apply(map, std::span<const Tensor>(tensors.begin(), next));
}

}  // namespace ferry
