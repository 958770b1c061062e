#include <algorithm>

#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

using enum ScalarOp;
using enum DType;

constexpr DType all_dtypes[] = {f64, f32, f16, bf16, i64, i32, i16, i8, u8, boolean};

/// One output for each operation, on every pair of edge values.
Case operations(const std::string& name, DType dtype, const std::vector<ScalarOp>& ops,
                Tolerance tolerance = {}) {
  const Layout line = row_major_layout({edge_elements});
  Draft d;
  const Term a = d.read(dtype, line, Values::edges);
  std::vector<Term> terms;
  const bool needs_two = arity(ops.back()) > 1;
  const Term b = needs_two ? d.read(dtype, line, Values::other_edges) : a;
  for (const ScalarOp op : ops) {
    if (op == select) {
      terms.push_back(d.apply(op, d.apply(less, a, b), b, a));
    } else if (op == shift_right) {
      terms.push_back(d.apply(op, a, d.read(dtype, line, Values::shifts)));
    } else {
      terms.push_back(arity(op) == 1 ? d.apply(op, a) : d.apply(op, a, b));
    }
  }
  return d.store(name + " of " + to_string(dtype), Elementwise{}, terms, {line}, tolerance);
}

Case casts_from(DType dtype) {
  const Layout line = row_major_layout({edge_elements});
  Draft d;
  const Term x = d.read(dtype, line, Values::edges);
  std::vector<Term> terms;
  for (const DType to : all_dtypes) terms.push_back(d.cast(x, to));
  // A cast rounds or wraps even when its result is never stored.
  for (const DType to : {f16, bf16, i8}) terms.push_back(d.cast(d.cast(x, to), f32));
  // The reference rounds an i64 to f64 first, which can move it by one step.
  return d.store("casts from " + to_string(dtype), Elementwise{}, terms, {line},
                 {dtype == i64 ? 1.0 : 0.0});
}

/// Every pair of arithmetic operations, with the first one's result on each side of the second.
Case operation_pairs() {
  const Layout line = row_major_layout({301});
  Draft d;
  std::vector<Term> inputs;
  std::generate_n(std::back_inserter(inputs), 9, [&] { return d.read(f32, line); });
  std::vector<Term> terms;
  for (int number = 0; number < 18; ++number) {
    constexpr ScalarOp ops[] = {add, subtract, multiply};
    const Term inner = d.apply(ops[number % 3], inputs[0], inputs[1 + number / 3]);
    const ScalarOp outer = ops[number / 3 % 3];
    const Term pair =
        number < 9 ? d.apply(outer, inner, inputs[7]) : d.apply(outer, inputs[7], inner);
    terms.push_back(d.plus(pair, inputs[8]));
  }
  return d.store("pairs of operations", Elementwise{}, terms, {line});
}

Case random_layouts(Random& random, int number) {
  const Shape shape = random.shape(number % 6, 12000);
  const DType dtype = random.pick({f32, f32, f32, f64, f16, bf16, i64, i32, u8});
  Draft d;
  Term value = d.read(dtype, random.readable(shape));
  const Term factor = d.read(random.pick({dtype, i16, boolean}), random.readable(shape));
  value = d.plus(d.times(value, d.cast(factor, dtype)), d.read(dtype, random.readable(shape)));
  std::vector terms = {value};
  if (random.one_in(2)) terms.push_back(d.cast(d.count(random.readable(shape)), i32));
  const Layout first = random.one_in(4) ? random.scattered(shape) : random.permuted(shape);
  return d.store("layouts " + std::to_string(number), Elementwise{}, terms,
                 {first, random.permuted(shape)});
}

Case scale_and_shift(const Shape& shape, const Layout& input, DType dtype) {
  Draft d;
  const Term x = d.read(dtype, input);
  const Term scale = d.plus(d.read(dtype, per_channel(shape)), d.real(0.5, dtype));
  const Term y = d.relu6(d.plus(d.times(x, scale), d.read(dtype, per_channel(shape))));
  Case test = d.store("scale and shift", Elementwise{}, {y}, {channels_last(shape)});
  test.is_large = shape.elements() > 100000;
  return test;
}

/// The first output replaces an input that the later outputs still need.
Case update_in_place(int64_t size) {
  const Layout line = row_major_layout({size});
  Draft d;
  const Term weight = d.read(f32, line);
  const Term rate = d.read(f32, broadcast_layout({}, {size}));
  const Term updated = d.plus(weight, d.times(rate, d.read(f32, line)));
  Case test = d.store("update in place", Elementwise{},
                      {updated, d.times(weight, weight), weight, updated, rate}, {line});
  test.overwritten_input = 0;
  return test;
}

Case without_buffers(const Shape& shape) {
  Draft d;
  Layout far = row_major_layout(shape);
  far.offset = int64_t{1} << 40;
  return d.store("constants and counts", Elementwise{}, {d.real(1.5, f32), d.count(far)},
                 {row_major_layout(shape)});
}

}  // namespace

std::vector<Case> scalar_op_cases() {
  std::vector cases = {operation_pairs()};
  for (const DType dtype : all_dtypes) {
    cases.push_back(casts_from(dtype));
    std::vector ops = {maximum, minimum, less, less_equal, equal, not_equal, select};
    if (!is_floating(dtype)) ops.insert(ops.end(), {bit_and, bit_or, bit_xor});
    if (!is_floating(dtype) && dtype != boolean) {
      ops.insert(ops.end(), {negate, abs, add, subtract, multiply});
    }
    if (dtype == i32 || dtype == i64) ops.push_back(shift_right);
    cases.push_back(operations("exact operations", dtype, ops));
  }
  for (const DType dtype : {f32, f64}) {
    cases.push_back(operations("arithmetic", dtype, {negate, abs, floor, add, subtract, multiply},
                               {.signed_zeros = true}));
    cases.push_back(operations("functions", dtype,
                               {sqrt, exp, expm1, log, log1p, tanh, sigmoid, erf, divide}, {4}));
    cases.push_back(operations("sine and cosine", dtype, {sin, cos}, {4, 0x1p-6}));
    cases.push_back(operations("power", dtype, {power}, {8}));
  }
  for (const DType dtype : {f16, bf16}) {
    cases.push_back(operations("functions", dtype, {sqrt, exp, tanh, add, multiply, divide}, {1}));
  }
  return cases;
}

std::vector<Case> layout_cases() {
  std::vector cases = {update_in_place(70001), update_in_place(3), without_buffers({3, 700}),
                       without_buffers({})};
  for (const Shape& shape :
       {Shape{3, 32, 7, 9}, Shape{2, 5, 31, 3}, Shape{16, 64, 14, 14}, Shape{2, 200, 3, 9}}) {
    cases.push_back(scale_and_shift(shape, channels_last(shape), f32));
    cases.push_back(scale_and_shift(shape, row_major_layout(shape), shape[0] == 3 ? bf16 : f32));
  }
  Random random(2);
  for (int number = 0; number < 60; ++number) cases.push_back(random_layouts(random, number));
  return cases;
}

std::vector<Case> transposing_cases() {
  const struct {
    const char* name;
    Shape shape;
    AxisList order;  ///< Of the input. The output is row-major.
    DType from, to;
  } copies[] = {
      {"pixel shuffle", {6, 2, 5, 2, 24}, {0, 2, 4, 1, 3}, DType::f16, DType::f16},
      {"channel shuffle", {35, 58, 2}, {0, 2, 1}, DType::bf16, DType::bf16},
      {"channels to last", {3, 40, 16}, {0, 2, 1}, DType::f32, DType::f16},
      {"odd transpose", {49, 12}, {1, 0}, DType::f16, DType::f32},
      {"bytes", {2, 24, 3}, {0, 2, 1}, DType::u8, DType::f32},
      {"pixel shuffle by three", {4, 3, 5, 3, 8}, {0, 2, 4, 1, 3}, DType::f32, DType::f32},
      {"many odd rows", {12289, 91, 1}, {0, 1, 2}, DType::f16, DType::f16},
      {"a large channel shuffle", {40001, 58, 2}, {0, 2, 1}, DType::f16, DType::f16},
  };
  std::vector<Case> cases;
  for (const auto& [name, shape, order, from, to] : copies) {
    Draft d;
    const Term x = d.cast(d.read(from, dense_layout(shape, order), Values::shifts), to);
    const Term shift = d.read(to, per_channel(shape));
    cases.push_back(d.store(name, Elementwise{}, {d.plus(x, shift)}, {row_major_layout(shape)}));
    cases.back().is_large = shape.elements() > 30000;
  }
  // A thread takes several rows, and reads the columns' numbers once.
  const Shape rows = {4101, 64};
  Draft d;
  Term y = d.cast(d.read(DType::bf16, row_major_layout(rows)), DType::f32);
  for (int i = 0; i < 3; ++i) y = d.plus(d.plus(y, y), d.read(DType::f32, per_channel(rows)));
  cases.push_back(
      d.store("a norm", Elementwise{}, {d.cast(y, DType::bf16)}, {row_major_layout(rows)}));
  return cases;
}

}  // namespace ferry::core::problems
