// Arithmetic, comparisons and the elementary functions.

#include <cmath>
#include <numbers>

#include "onnx/lowering.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/interning.hpp"

namespace ferry::onnx {
namespace {

using In = const Tensor&;
using Binary = Tensor (*)(In, In);

/// Until opset 7, `axis` said where in the first input's shape the second's lies.
class Alignment {
 public:
  explicit Alignment(Attributes& attributes) {
    if (attributes.opset() >= 7) return;
    attributes.ignore("broadcast");
    if (attributes.has("axis")) axis_ = attributes.integer("axis", 0);
  }

  Tensor operator()(In b, In a) const {
    if (!axis_) return b;
    return reshape(b, joined(b.shape(), repeated(a.rank() - axis_of(a, *axis_) - b.rank(), 1)));
  }

 private:
  std::optional<int64_t> axis_;
};

template <Binary f>
Lowering binary(Attributes& attributes) {
  return [aligned = Alignment(attributes)](const Call& call) {
    const Tensor a = call[0];
    return f(a, aligned(call[1], a));
  };
}

template <Binary f>
Results folded(const Call& call) {
  Tensor result = call[0];
  for (size_t i = 1; i < call.size(); ++i) result = f(result, call[i]);
  return result;
}

Tensor add(In a, In b) { return a + b; }
Tensor subtract(In a, In b) { return a - b; }
Tensor multiply(In a, In b) { return a * b; }
Tensor divide(In a, In b) { return is_floating(a.dtype()) ? a / b : quotient(a, b); }

using Pick = Tensor (*)(const TensorOrNumber&, const TensorOrNumber&);

template <Pick pick>
Tensor first_of_equals(In a, In b) {
  return pick(a, b);
}

template <Pick pick>
Tensor share_of_equals(In a, In b) {
  static const Pointwise f(
      [](In x, In y) { return where((x == y) & isfinite(x), x + (y - x) / 2, pick(x, y)); });
  return is_floating(a.dtype()) && Tape::any_is_active() ? f(a, b) : pick(a, b);
}

/// In PyTorch equal arguments of `maximum` share the gradient, and a bound of `clamp` gets none.
template <Pick pick>
Lowering prepare_extreme(Attributes& attributes) {
  const bool clamps = attributes.is_named_after("clamp") || attributes.is_named_after("clip");
  return clamps ? folded<first_of_equals<pick>> : folded<share_of_equals<pick>>;
}

Tensor equal(In a, In b) { return a == b; }
Tensor less(In a, In b) { return a < b; }
Tensor less_or_equal(In a, In b) { return a <= b; }
Tensor greater(In a, In b) { return a > b; }
Tensor greater_or_equal(In a, In b) { return a >= b; }
Tensor bit_and(In a, In b) { return a & b; }
Tensor bit_or(In a, In b) { return a | b; }
Tensor bit_xor(In a, In b) { return a ^ b; }
Tensor bit_not(In x) { return x.to(DType::i64) ^ -1; }
Tensor logical_not(In x) { return !x; }
Tensor negative(In x) { return -x; }
Tensor reciprocal(In x) { return 1 / x; }

Results average(const Call& call) { return folded<add>(call).tensors[0] / call.size(); }
Results choose(const Call& call) { return where(call[0], call[1], call[2]); }
Results is_nan(const Call& call) { return isnan(call[0]); }

/// By squaring, since `pow` may give 8.999 for 9. Larger exponents overflow, but for 0, 1 and -1.
Tensor integer_power(In base, In exponent) {
  static const Pointwise f([](In x, In power) {
    const Tensor whole = power.to(DType::i64);
    Tensor result = ones_like(x), factor = x;
    for (int bit = 1; bit < 64; bit *= 2) {
      result = where(whole & bit, result * factor, result);
      factor *= factor;
    }
    const Tensor is_small = (whole == power) & (whole >= 0) & (whole < 64);
    return where(is_small, result, pow(x.to(DType::f64), power).to(DType::i64));
  });
  return f(base.to(DType::i64), exponent.to(DType::f64));
}

Lowering prepare_power(Attributes& attributes) {
  return [aligned = Alignment(attributes)](const Call& call) {
    const Tensor x = call.exactly(0), exponent = aligned(call.exactly(1), x);
    if (exponent.rank() <= x.rank() && call.number(1) == 2) return x * x;
    if (exponent.rank() <= x.rank() && call.number(1) == 3) return x * x * x;
    if (!is_floating(x.dtype())) return integer_power(x, exponent).to(x.dtype());
    return pow(x, widened(exponent)).to(x.dtype());
  };
}

Lowering prepare_remainder(Attributes& attributes) {
  return [has_sign_of_dividend = attributes.flag("fmod")](const Call& call) {
    const Tensor a = call[0], b = call[1];
    return (has_sign_of_dividend ? fmod(a, b) : remainder(a, b)).to(a.dtype());
  };
}

Lowering prepare_is_infinite(Attributes& attributes) {
  const bool below = attributes.flag("detect_negative", true);
  const bool above = attributes.flag("detect_positive", true);
  return [=](const Call& call) {
    const Tensor x = call[0];
    if (below && above) return isinf(x);
    return (x == (below ? -infinity : NAN)) | (x == (above ? infinity : NAN));
  };
}

Lowering prepare_shift(Attributes& attributes) {
  attributes.require("direction");
  return
      [goes_left = attributes.choice("direction", {"LEFT", "RIGHT"}) == "LEFT"](const Call& call) {
        const Tensor x = call[0], count = call[1].to(DType::i64);
        expect(!is_floating(x.dtype()), "integers, found {}", x.dtype());
        const auto build = [&](core::ExprBuilder& b) {
          using Op = core::ScalarOp;
          const core::Term value = b.cast(b.input(0, x.dtype()), DType::i64),
                           by = b.input(1, DType::i64);
          const auto number = [&](int64_t n) { return b.integer(n, DType::i64); };
          // A negative value is shifted right as its complement, which brings in ones.
          const core::Term sign = b.apply(Op::negate, b.apply(Op::shift_right, value, number(63)));
          const core::Term moved =
              goes_left
                  ? b.apply(Op::multiply, value,
                            b.apply(Op::shift_right, number(INT64_MIN),
                                    b.apply(Op::subtract, number(63), by)))
                  : b.apply(Op::bit_xor,
                            b.apply(Op::shift_right, b.apply(Op::bit_xor, value, sign), by), sign);
          const core::Term fits = b.apply(Op::bit_and, b.apply(Op::less_equal, number(0), by),
                                          b.apply(Op::less, by, number(8 * size_of(x.dtype()))));
          return b.cast(b.apply(Op::select, fits, moved, goes_left ? number(0) : sign), x.dtype());
        };
        return ferry::apply(interned_map(build, x.dtype(), goes_left), {x, count});
      };
}

/// As one kernel.
template <Tensor (*f)(In)>
Tensor fused(In x) {
  static const Pointwise whole(f);
  return whole(x);
}

Tensor tangent(In x) { return sin(x) / cos(x); }
Tensor arcsine(In x) { return right_half_angle(x, sqrt((1 - x) * (1 + x))); }
Tensor arccosine(In x) { return 2 * right_half_angle(sqrt(1 - x), sqrt(1 + x)); }
Tensor arctangent(In x) {
  return right_half_angle(clip(x, -1, 1), 1 / where(abs(x) < 1, 1, abs(x)));
}

// From half the argument, so that they overflow only where their results do.
Tensor hyperbolic_sine(In x) {
  const Tensor up = expm1(x / 2), down = expm1(-x / 2);
  return (up - down) * (1 + (up + down) / 2);
}
Tensor hyperbolic_cosine(In x) {
  const Tensor twice = expm1(x / 2) - expm1(-x / 2);
  return 1 + twice / 2 * twice;
}

/// Beyond this x * x + 1 is x * x, even in f64.
constexpr double large = 1e9;

Tensor area_sine(In x) {
  const Tensor size = where(x < 0, -x, x);
  const Tensor area = where(size > large, log(maximum(size, 1)) + std::numbers::ln2,
                            log1p(size + x * x / (1 + sqrt(1 + x * x))));
  return where(x < 0, -area, area);
}
Tensor area_cosine(In x) {
  return where(x > large, log(x) + std::numbers::ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
}
Tensor area_tangent(In x) { return (log1p(x) - log1p(-x)) / 2; }

}  // namespace

Operators arithmetic_operators() {
  // An Add's second input is often a bias.
  return {
      {"Abs", 6, "x", unary<abs>},
      {"Acos", 7, "x", unary<fused<arccosine>>},
      {"Acosh", 9, "x", unary<fused<area_cosine>>},
      {"Add", 6, "ww", binary<add>},
      {"And", 1, "xx", binary<bit_and>},
      {"Asin", 7, "x", unary<fused<arcsine>>},
      {"Asinh", 9, "x", unary<fused<area_sine>>},
      {"Atan", 7, "x", unary<fused<arctangent>>},
      {"Atanh", 9, "x", unary<fused<area_tangent>>},
      {"BitShift", 11, "xx", prepare_shift},
      {"BitwiseAnd", 18, "xx", binary<bit_and>},
      {"BitwiseNot", 18, "x", unary<bit_not>},
      {"BitwiseOr", 18, "xx", binary<bit_or>},
      {"BitwiseXor", 18, "xx", binary<bit_xor>},
      {"Ceil", 6, "x", unary<ceil>},
      {"Cos", 7, "x", unary<cos>},
      {"Cosh", 9, "x", unary<fused<hyperbolic_cosine>>},
      {"Div", 6, "xx", binary<divide>},
      {"Equal", 1, "xx", binary<equal>},
      {"Erf", 9, "x", unary<erf>},
      {"Exp", 6, "x", unary<exp>},
      {"Expm1", 29, "x", unary<expm1>},
      {"Floor", 6, "x", unary<floor>},
      {"Greater", 1, "xx", binary<greater>},
      {"GreaterOrEqual", 12, "xx", binary<greater_or_equal>},
      {"IsInf", 10, "x", prepare_is_infinite},
      {"IsNaN", 9, "x", plain<is_nan>},
      {"Less", 1, "xx", binary<less>},
      {"LessOrEqual", 12, "xx", binary<less_or_equal>},
      {"Log", 6, "x", unary<log>},
      {"Log1p", 29, "x", unary<log1p>},
      {"Max", 6, "x*", prepare_extreme<maximum>},
      {"Mean", 6, "x*", plain<average>},
      {"Min", 6, "x*", prepare_extreme<minimum>},
      {"Mod", 10, "xx", prepare_remainder},
      {"Mul", 6, "xx", binary<multiply>},
      {"Neg", 6, "x", unary<negative>},
      {"Not", 1, "x", unary<logical_not>},
      {"Or", 1, "xx", binary<bit_or>},
      {"Pow", 1, "xx", prepare_power},
      {"Reciprocal", 6, "x", unary<reciprocal>},
      {"Round", 11, "x", unary<round>},
      {"Sign", 9, "x", unary<sign>},
      {"Sin", 7, "x", unary<sin>},
      {"Sinh", 9, "x", unary<fused<hyperbolic_sine>>},
      {"Sqrt", 6, "x", unary<sqrt>},
      {"Sub", 6, "xx", binary<subtract>},
      {"Sum", 6, "x*", plain<folded<add>>},
      {"Tan", 7, "x", unary<fused<tangent>>},
      {"Where", 9, "xxx", plain<choose>},
      {"Xor", 1, "xx", binary<bit_xor>},
  };
}

}  // namespace ferry::onnx
