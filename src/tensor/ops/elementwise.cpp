#include "ferry/elementwise.hpp"

#include <limits>

#include "base/format.hpp"
#include "ferry/activations.hpp"
#include "tensor/apply.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using core::ScalarOp;
using Value = const TensorOrNumber&;

Tensor unary(ScalarOp op, const Tensor& x, DType dtype) {
  const DType given = x.dtype();
  const auto build = [&](core::ExprBuilder& b) {
    return b.apply(op, b.cast(b.input(0, given), dtype));
  };
  return ferry::apply(interned_map(build, op, given, dtype), x);
}

Tensor real_function(ScalarOp op, const Tensor& x) { return unary(op, x, as_floating(x.dtype())); }

/// A count or a position, which a half may not hold.
bool is_whole(Value value) {
  const Tensor* tensor = Arguments::tensor_in(value);
  return tensor != nullptr && !is_floating(tensor->dtype()) && size_of(tensor->dtype()) > 1;
}

DType common(Value a, Value b) { return Arguments::common_dtype({&a, &b}); }

DType dtype_for(ScalarOp op, Value a, Value b) {
  const DType dtype = common(a, b);
  if (op == ScalarOp::divide || op == ScalarOp::power) return as_floating(dtype);
  if (op >= ScalarOp::bit_and && op <= ScalarOp::bit_xor && is_floating(dtype))
    throw ShapeError(fmt::format("&, | and ^ need integers or booleans, found {}.", dtype));
  const bool overflows = Arguments::overflows(a, dtype) || Arguments::overflows(b, dtype);
  return overflows && core::is_comparison(op) ? DType::i64 : dtype;
}

Tensor binary(ScalarOp op, Value a, Value b) {
  const TensorOrNumber* const values[] = {&a, &b};
  return Arguments::apply(values, MemoKey().add(op), [&](Arguments& arguments) {
    const DType dtype = dtype_for(op, a, b);
    const DType worked = core::is_half(dtype) && (is_whole(a) || is_whole(b)) ? DType::f32 : dtype;
    const core::Term first = arguments.add(a, worked);
    const core::Term result = arguments.expr.apply(op, first, arguments.add(b, worked));
    return core::is_comparison(op) ? result : arguments.expr.cast(result, dtype);
  });
}

}  // namespace

Tensor operator-(const Tensor& x) { return unary(ScalarOp::negate, x, x.dtype()); }
Tensor operator+(Value a, Value b) { return binary(ScalarOp::add, a, b); }
Tensor operator-(Value a, Value b) { return binary(ScalarOp::subtract, a, b); }
Tensor operator*(Value a, Value b) { return binary(ScalarOp::multiply, a, b); }
Tensor operator/(Value a, Value b) { return binary(ScalarOp::divide, a, b); }

Tensor operator<(Value a, Value b) { return binary(ScalarOp::less, a, b); }
Tensor operator<=(Value a, Value b) { return binary(ScalarOp::less_equal, a, b); }
Tensor operator>(Value a, Value b) { return b < a; }
Tensor operator>=(Value a, Value b) { return b <= a; }
Tensor operator==(Value a, Value b) { return binary(ScalarOp::equal, a, b); }
Tensor operator!=(Value a, Value b) { return binary(ScalarOp::not_equal, a, b); }

Tensor operator&(Value a, Value b) { return binary(ScalarOp::bit_and, a, b); }
Tensor operator|(Value a, Value b) { return binary(ScalarOp::bit_or, a, b); }
Tensor operator^(Value a, Value b) { return binary(ScalarOp::bit_xor, a, b); }
Tensor operator!(const Tensor& x) { return binary(ScalarOp::equal, x, 0); }

Tensor where(const Tensor& condition, Value a, Value b) {
  const TensorOrNumber test = condition;
  // The choices go first, because the first of the largest inputs sets the result's layout.
  const TensorOrNumber* const values[] = {&a, &b, &test};
  return Arguments::apply(values, {}, [&](Arguments& arguments) {
    const DType dtype = common(a, b);
    const core::Term first = arguments.add(a, dtype);
    const core::Term second = arguments.add(b, dtype);
    return arguments.expr.apply(ScalarOp::select, arguments.add(test, DType::boolean), first,
                                second);
  });
}

Tensor maximum(Value a, Value b) { return binary(ScalarOp::maximum, a, b); }
Tensor minimum(Value a, Value b) { return binary(ScalarOp::minimum, a, b); }

Tensor pow(Value base, Value exponent) { return binary(ScalarOp::power, base, exponent); }

Tensor abs(const Tensor& x) { return unary(ScalarOp::abs, x, x.dtype()); }
Tensor floor(const Tensor& x) {
  return is_floating(x.dtype()) ? real_function(ScalarOp::floor, x) : x;
}
Tensor square(const Tensor& x) { return x * x; }
Tensor sqrt(const Tensor& x) { return real_function(ScalarOp::sqrt, x); }
Tensor exp(const Tensor& x) { return real_function(ScalarOp::exp, x); }
Tensor expm1(const Tensor& x) { return real_function(ScalarOp::expm1, x); }
Tensor log(const Tensor& x) { return real_function(ScalarOp::log, x); }
Tensor log1p(const Tensor& x) { return real_function(ScalarOp::log1p, x); }
Tensor sigmoid(const Tensor& x) { return real_function(ScalarOp::sigmoid, x); }
Tensor tanh(const Tensor& x) { return real_function(ScalarOp::tanh, x); }
Tensor erf(const Tensor& x) { return real_function(ScalarOp::erf, x); }
Tensor sin(const Tensor& x) { return real_function(ScalarOp::sin, x); }
Tensor cos(const Tensor& x) { return real_function(ScalarOp::cos, x); }
Tensor isnan(const Tensor& x) { return binary(ScalarOp::not_equal, x, x); }

Tensor ceil(const Tensor& x) {
  static const Pointwise f([](const Tensor& value) { return -floor(-value); });
  return f(x);
}

Tensor sign(const Tensor& x) {
  static const Pointwise f([](const Tensor& value) {
    const Tensor unit = ones_like(value);
    return where(value > 0, unit, where(value < 0, -unit, floor(value)));
  });
  return f(x);
}

Tensor clip(const Tensor& x, Value low, Value high) {
  static const Pointwise f([](const Tensor& value, const Tensor& lowest, const Tensor& highest) {
    return where(value >= highest, highest, where(value <= lowest, lowest, value));
  });
  return f(x, low, high);
}

Tensor isfinite(const Tensor& x) {
  static const Pointwise f(
      [](const Tensor& value) { return abs(value) < std::numeric_limits<double>::infinity(); });
  return f(x);
}

}  // namespace ferry
