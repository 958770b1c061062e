#include "reference/scalar.hpp"

#include <algorithm>
#include <cmath>

#include "base/half.hpp"

namespace ferry::core::reference {
namespace {

/// What is left of a value once it has been stored as `dtype`.
Number stored_as(DType dtype, Number value) {
  alignas(8) char memory[8];
  write_number(memory, dtype, 0, value);
  return read_number(memory, dtype, 0);
}

int64_t truncated(double value, DType dtype) {
  if (std::isnan(value)) return 0;
  if (dtype != DType::i64) return static_cast<int64_t>(std::clamp(value, -0x1p31, 0x1p31 - 1));
  return value >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(std::max(value, -0x1p63));
}

Number cast(Number value, DType from, DType to) {
  if (to == DType::boolean) return {0, is_floating(from) ? value.real != 0 : value.integer != 0};
  if (!is_floating(from)) value.real = static_cast<double>(value.integer);
  if (is_floating(from) && !is_floating(to)) value.integer = truncated(value.real, to);
  return stored_as(to, value);
}

template <class T>
bool compare(ScalarOp op, T a, T b) {
  switch (op) {
    case ScalarOp::less: return a < b;
    case ScalarOp::less_equal: return a <= b;
    case ScalarOp::equal: return a == b;
    default: return a != b;
  }
}

double real_operation(ScalarOp op, double a, double b) {
  switch (op) {
    case ScalarOp::negate: return -a;
    case ScalarOp::abs: return std::abs(a);
    case ScalarOp::floor: return std::floor(a);
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::exp: return std::exp(a);
    case ScalarOp::expm1: return std::expm1(a);
    case ScalarOp::log: return std::log(a);
    case ScalarOp::log1p: return std::log1p(a);
    case ScalarOp::tanh: return std::tanh(a);
    case ScalarOp::sigmoid: return std::exp(std::min(a, 0.0)) / (1 + std::exp(-std::abs(a)));
    case ScalarOp::erf: return std::erf(a);
    case ScalarOp::sin: return std::sin(a);
    case ScalarOp::cos: return std::cos(a);
    case ScalarOp::add: return a + b;
    case ScalarOp::subtract: return a - b;
    case ScalarOp::multiply: return a * b;
    case ScalarOp::divide: return a / b;
    case ScalarOp::power: return std::pow(a, b);
    case ScalarOp::maximum: return std::isnan(b) ? b : std::max(a, b);
    case ScalarOp::minimum: return std::isnan(b) ? b : std::min(a, b);
    default: throw Error("This operation is not defined for floating types.");
  }
}

uint64_t integer_operation(ScalarOp op, DType dtype, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case ScalarOp::negate: return -x;
    case ScalarOp::abs: return a < 0 ? -x : x;
    case ScalarOp::add: return x + y;
    case ScalarOp::subtract: return x - y;
    case ScalarOp::multiply: return x * y;
    case ScalarOp::maximum: return std::max(a, b);
    case ScalarOp::minimum: return std::min(a, b);
    case ScalarOp::bit_and: return x & y;
    case ScalarOp::bit_or: return x | y;
    case ScalarOp::bit_xor: return x ^ y;
    case ScalarOp::shift_right: return (dtype == DType::i64 ? x : x & 0xffffffff) >> y;
    default: throw Error("This operation is not defined for integers.");
  }
}

}  // namespace

Number read_number(const void* buffer, DType dtype, int64_t position) {
  return with_format(dtype, [&]<class Format>(Format) -> Number {
    const auto value = Format::read(static_cast<const typename Format::Stored*>(buffer)[position]);
    if constexpr (std::is_floating_point_v<typename Format::Value>) {
      return {value};
    } else {
      return {0, value};
    }
  });
}

void write_number(void* buffer, DType dtype, int64_t position, Number value) {
  with_format(dtype, [&]<class Format>(Format) {
    using Value = typename Format::Value;
    static_cast<typename Format::Stored*>(buffer)[position] = Format::write(
        is_floating(dtype) ? static_cast<Value>(value.real) : static_cast<Value>(value.integer));
  });
}

std::vector<Number> evaluate(const Expr& expr, std::span<const Number> inputs,
                             std::span<const Number> roots) {
  std::vector<Number> values(expr.code.size());
  for (size_t index = 0; index < values.size(); ++index) {
    const Instruction& instruction = expr.code[index];
    const auto& [op, dtype, args, payload] = instruction;
    const Number a = values[args[0]];
    const Number b = values[args[1]];
    const DType from = expr.code[args[0]].dtype;
    Number& value = values[index];
    if (op == ScalarOp::input) {
      value = inputs[payload];
    } else if (op == ScalarOp::root) {
      value = roots[payload];
    } else if (op == ScalarOp::constant) {
      value = {instruction.real(), payload};
    } else if (op == ScalarOp::cast) {
      value = cast(a, from, dtype);
    } else if (op == ScalarOp::select) {
      value = a.integer != 0 ? b : values[args[2]];
    } else if (is_comparison(op)) {
      value.integer =
          is_floating(from) ? compare(op, a.real, b.real) : compare(op, a.integer, b.integer);
    } else if (is_floating(dtype)) {
      value.real = real_operation(op, a.real, b.real);
    } else {
      const uint64_t bits = integer_operation(op, dtype, a.integer, b.integer);
      value = stored_as(dtype, {0, static_cast<int64_t>(bits)});
    }
  }
  std::vector<Number> results;
  results.reserve(expr.results.size());
  for (const int result : expr.results) results.push_back(values[result]);
  return results;
}

}  // namespace ferry::core::reference
