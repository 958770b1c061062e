#include <cmath>
#include <functional>
#include <limits>

#include "ir/expr.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/map.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/loops-inl.hpp"
#include "backends/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferry::core::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Function, class... Arguments, size_t... number>
HWY_INLINE void map_lanes(void* to, const Lanes* from, int64_t count,
                          std::index_sequence<number...> /*numbers*/) {
  using Result = std::invoke_result_t<Function, Arguments...>;
  using Held = std::conditional_t<std::is_same_v<Result, bool>, int32_t, Result>;
  const Lanes arguments[] = {{from[number].data, from[number].mask}...};
  for_each_lane(count, [&](int64_t first, int64_t i) {
    static_cast<Held*>(to)[first + i] = Function{}(lane<Arguments>(arguments[number], first, i)...);
  });
}

template <class Function, class... Arguments>
[[gnu::flatten]] void map(void* to, const Lanes* from, int64_t count) {
  map_lanes<Function, Arguments...>(to, from, count, std::index_sequence_for<Arguments...>{});
}

/// The loop that applies a function without captures to arguments of these types.
template <class... Arguments, class Function>
MapLoop loop_of(Function /*function*/) {
  return map<Function, Arguments...>;
}

template <class Choose>
MapLoop with_comparison(ScalarOp op, const Choose& choose) {
  switch (op) {
    case ScalarOp::less: return choose(std::less{});
    case ScalarOp::less_equal: return choose(std::less_equal{});
    case ScalarOp::equal: return choose(std::equal_to{});
    default: return choose(std::not_equal_to{});
  }
}

template <class T>
MapLoop float_operation(ScalarOp op) {
  switch (op) {
    case ScalarOp::abs: return loop_of<T>([](T a) { return std::abs(a); });
    case ScalarOp::floor: return loop_of<T>([](T a) { return std::floor(a); });
    case ScalarOp::sqrt: return loop_of<T>([](T a) { return std::sqrt(a); });
    case ScalarOp::exp: return math_loop<Exp, T>;
    case ScalarOp::expm1: return math_loop<Expm1, T>;
    case ScalarOp::log: return math_loop<Log, T>;
    case ScalarOp::log1p: return math_loop<Log1p, T>;
    case ScalarOp::tanh: return math_loop<Tanh, T>;
    case ScalarOp::sigmoid: return math_loop<Sigmoid, T>;
    case ScalarOp::erf:
      if (std::is_same_v<T, float>) return math_loop<Erf, float>;
      return loop_of<T>([](T a) { return std::erf(a); });
    case ScalarOp::sin: return math_loop<Sin, T>;
    case ScalarOp::cos: return math_loop<Cos, T>;
    case ScalarOp::divide: return loop_of<T, T>(std::divides{});
    case ScalarOp::power: return loop_of<T, T>([](T a, T b) { return std::pow(a, b); });
    default: throw Error("This operation is not defined for floating types.");
  }
}

template <class T>
MapLoop integer_operation(ScalarOp op) {
  using Bits = Wrapping<T>;
  switch (op) {
    case ScalarOp::abs: return loop_of<T>([](T a) { return a < 0 ? -Bits(a) : Bits(a); });
    case ScalarOp::bit_and: return loop_of<T, T>(std::bit_and{});
    case ScalarOp::bit_or: return loop_of<T, T>(std::bit_or{});
    case ScalarOp::bit_xor: return loop_of<T, T>(std::bit_xor{});
    case ScalarOp::shift_right:
      return loop_of<Bits, Bits>([](Bits a, Bits b) { return a >> (b & (8 * sizeof a - 1)); });
    default: throw Error("This operation is not defined for integers.");
  }
}

template <class T>
MapLoop operation(ScalarOp op) {
  using W = Wrapping<T>;
  if (is_comparison(op)) return with_comparison(op, [](auto test) { return loop_of<T, T>(test); });
  switch (op) {
    case ScalarOp::negate: return loop_of<W>(std::negate{});
    case ScalarOp::add: return loop_of<W, W>(std::plus{});
    case ScalarOp::subtract: return loop_of<W, W>(std::minus{});
    case ScalarOp::multiply: return loop_of<W, W>(std::multiplies{});
    case ScalarOp::maximum: return loop_of<T, T>([](T a, T b) { return extreme<true>(a, b); });
    case ScalarOp::minimum: return loop_of<T, T>([](T a, T b) { return extreme<false>(a, b); });
    case ScalarOp::select:
      return loop_of<int32_t, T, T>([](int32_t test, T a, T b) { return test != 0 ? a : b; });
    default:
      if constexpr (std::is_integral_v<T>) {
        return integer_operation<T>(op);
      } else {
        return float_operation<T>(op);
      }
  }
}

template <class To, class From>
HWY_INLINE To convert(From x) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    constexpr auto lowest = static_cast<From>(std::numeric_limits<To>::min());
    const From fitting = x < -lowest ? std::max(x, lowest) : 0;
    return x >= -lowest ? std::numeric_limits<To>::max() : static_cast<To>(fitting);
  } else {
    return static_cast<To>(x);
  }
}

MapLoop find_operation(ScalarOp op, DType type) {
  return with_type(type, [&](auto value) { return operation<decltype(value)>(op); });
}

template <class T, class Test>
MapLoop compare_and_select(Test /*test*/) {
  return loop_of<T, T, T, T>([](T a, T b, T c, T d) { return Test{}(a, b) ? c : d; });
}

MapLoop find_compare_and_select(ScalarOp comparison, DType type) {
  return with_type(type, [&](auto value) {
    return with_comparison(comparison,
                           [](auto test) { return compare_and_select<decltype(value)>(test); });
  });
}

template <class From, class To>
MapLoop conversion() {
  return loop_of<From>([](From x) { return convert<To>(x); });
}

MapLoop find_conversion(DType from, DType to) {
  return with_type(from, [&](auto a) {
    return with_type(to, [](auto b) { return conversion<decltype(a), decltype(b)>(); });
  });
}

template <class Format>
MapLoop narrowing() {
  using T = typename Format::Value;
  return loop_of<T>([](T x) { return Format::read(Format::write(x)); });
}

MapLoop find_narrowing(DType dtype) {
  return with_format(dtype, [](auto format) { return narrowing<decltype(format)>(); });
}

const char* find_target_name() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

}  // namespace
}  // namespace ferry::core::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry::core::cpu::simd {

HWY_EXPORT(find_operation);
HWY_EXPORT(find_compare_and_select);
HWY_EXPORT(find_conversion);
HWY_EXPORT(find_narrowing);
HWY_EXPORT(find_target_name);

MapLoop operation_loop(ScalarOp op, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_operation)(op, type);
}

MapLoop compare_and_select_loop(ScalarOp comparison, DType type) {
  return HWY_DYNAMIC_DISPATCH(find_compare_and_select)(comparison, type);
}

MapLoop conversion_loop(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_conversion)(from, to);
}

MapLoop narrowing_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_narrowing)(dtype); }

const char* target_name() { return HWY_DYNAMIC_DISPATCH(find_target_name)(); }

}  // namespace ferry::core::cpu::simd
#endif
