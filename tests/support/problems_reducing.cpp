#include <algorithm>

#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

using enum DType;
using enum Reducer;

/// A mean or a variance of small integers is a few roundings from exact.
constexpr Tolerance moments = {16, 1};

Shape without(Shape shape, const AxisList& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

Case plain_reduction(const std::string& name, const Operand& input, Values values,
                     const Reduction& op, Tolerance tolerance) {
  Draft d;
  d.load(input.shape(), std::vector(op.reducers.size(), d.read(input.dtype, input.layout, values)));
  std::vector<Term> results;
  for (const Reducer reducer : op.reducers) {
    const int slot = static_cast<int>(results.size());
    results.push_back(d.root(slot, gives_position(reducer) ? i64 : input.dtype));
  }
  const Layout output = dense_layout(without(input.shape(), op.axes), memory_order(input.layout));
  Case test = d.store(name, op, results, {output}, tolerance);
  test.is_large = input.shape().elements() > 100000;
  return test;
}

Case random_reduction(Random& random, int number) {
  const Shape shape = random.shape(1 + number % 5, 12000);
  Reduction op;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (random.one_in(2)) op.axes.push_back(axis);
  }
  const DType dtype = random.pick({f32, f32, f32, f64, f16, bf16, i64, i32, u8});
  for (int count = random.between(1, 3); count > 0; --count) {
    const Reducer reducer = random.pick({sum, mean, variance, max, min, argmax, argmin});
    const bool needs_floats = reducer == mean || reducer == variance;
    op.reducers.push_back(needs_floats && !is_floating(dtype) ? sum : reducer);
  }
  // A mean that comes with a variance may be NaN where it should be infinite.
  const bool has_moments = std::count(op.reducers.begin(), op.reducers.end(), variance) > 0;
  const Values values = !has_moments && random.one_in(3) ? Values::some_nan : Values::small;
  return plain_reduction("reduction " + std::to_string(number), {dtype, random.readable(shape)},
                         values, op, moments);
}

/// Two sums of fused loads, the first added to an input that it overwrites.
Case norm_gradient_sums(const Shape& shape, const Layout& layout) {
  Draft d;
  const Term x = d.read(f32, layout);
  const Term gradient = d.read(f32, channels_last(shape));
  const Term centred = d.apply(ScalarOp::subtract, x, d.read(f32, per_channel(shape)));
  d.load(shape, {gradient, d.times(gradient, centred)});
  const Layout channels = row_major_layout(without(shape, {0, 2, 3}));
  const Term total = d.plus(d.root(0, f32), d.read(f32, channels));
  Case test = d.store("two fused sums", Reduction{{0, 2, 3}, {sum, sum}},
                      {total, d.times(d.root(1, f32), d.real(0.5, f32))}, {channels});
  test.overwritten_input = 3;
  test.is_large = shape.elements() > 100000;
  return test;
}

Windows square_windows(const Shape& shape, int64_t size, int64_t stride) {
  const Shape count = {(shape[2] - size) / stride + 1, (shape[3] - size) / stride + 1};
  return {count, {size, size}, {0, 0}, {stride, stride}, {1, 1}};
}

Shape windows_shape(const Shape& shape, const Windows& windows) {
  return joined(joined(subshape(shape, 0, 2), windows.count), windows.size);
}

Case max_pool(const Shape& shape, int64_t size, int64_t stride, Values values) {
  const Unfold unfold{square_windows(shape, size, stride)};
  const Shape unfolded = windows_shape(shape, unfold.windows);
  Draft d;
  const Term x = d.read(f32, *viewed_layout(unfold, channels_last(shape)), values);
  const Term y = d.relu6(d.plus(x, d.read(f32, per_channel(unfolded))));
  d.load(unfolded, {y, y});
  Case test = d.store("max pool", Reduction{{4, 5}, {max, argmax}}, {d.root(0, f32), d.root(1, u8)},
                      {channels_last(without(unfolded, {4, 5}))});
  test.is_large = shape.elements() > 100000;
  return test;
}

Case max_pool_gradient(const Shape& shape, int64_t size, int64_t stride, bool channels_first) {
  const Windows windows = square_windows(shape, size, stride);
  const Shape unfolded = windows_shape(shape, windows);
  const Shape pooled = without(unfolded, {4, 5});
  Draft d;
  const Term tap = d.count(broadcast_layout(row_major_layout(windows.size), unfolded));
  const Term best = d.read(u8, broadcast_layout(channels_last(pooled), unfolded), Values::taps);
  const Layout layout = channels_first ? row_major_layout(pooled) : channels_last(pooled);
  const Term gradient = d.read(f32, broadcast_layout(layout, unfolded));
  const Term chosen = d.apply(ScalarOp::equal, tap, d.cast(best, i64));
  d.load(unfolded, {d.apply(ScalarOp::select, chosen, gradient, d.real(0, f32))});
  const Term scaled = d.times(d.root(0, f32), d.read(f32, channels_last(shape)));
  const Term shifted = d.plus(scaled, d.read(f32, per_channel(shape)));
  Case test = d.store("max pool gradient", Fold{windows, subshape(shape, 2, 4)}, {shifted},
                      {channels_last(shape)});
  test.overwritten_input = channels_first ? 3 : -1;
  test.is_large = shape.elements() > 100000;
  return test;
}

Case random_fold(Random& random, int number) {
  const int rank = 1 + number % 3;
  Fold op;
  auto& [count, size, start, stride, dilation] = op.windows;
  for (int axis = 0; axis < rank; ++axis) {
    count.push_back(random.between(1, rank == 1 ? 40 : 4));
    size.push_back(random.between(1, 3));
    start.push_back(random.between(0, 2));
    stride.push_back(random.between(1, 4));
    dilation.push_back(random.between(1, 2));
    op.space.push_back(start[axis] + (count[axis] - 1) * stride[axis] +
                       (size[axis] - 1) * dilation[axis] + random.between(1, 3));
  }
  const Shape shape = joined({random.between(1, 2), random.pick({1, 3, 8})}, op.space);
  const Shape unfolded = windows_shape(shape, op.windows);
  const DType dtype = random.pick({f32, f32, f32, f64, f16, bf16, i32});
  Draft d;
  const Term x = d.read(dtype, random.readable(unfolded));
  // Adding one shows whether a tap that lies nowhere was counted.
  d.load(unfolded, {random.one_in(2) ? x : d.plus(x, d.integer(1, dtype))});
  return d.store("fold " + std::to_string(number), op, {d.root(0, dtype)},
                 {random.one_in(3) ? random.permuted(shape) : channels_last(shape)});
}

}  // namespace

std::vector<Case> reduction_cases() {
  const auto rows = [](DType dtype, const Shape& shape) {
    return Operand{dtype, row_major_layout(shape)};
  };
  const Reduction statistics{{0, 2, 3}, {mean, variance}};
  // A mean near 30000 is held to 0.002, which bounds how well parts of a variance can be merged.
  const Tolerance clustered = {8, 1024};
  std::vector cases = {
      max_pool({3, 32, 6, 8}, 2, 2, Values::small),
      max_pool({2, 17, 7, 9}, 3, 2, Values::some_nan),
      max_pool({2, 1, 5, 40}, 2, 1, Values::some_nan),
      max_pool({5, 32, 28, 28}, 2, 2, Values::small),
      norm_gradient_sums({3, 5, 4, 7}, row_major_layout({3, 5, 4, 7})),
      norm_gradient_sums({9, 64, 14, 14}, channels_last({9, 64, 14, 14})),
      plain_reduction("statistics", {f32, channels_last({8, 32, 28, 28})}, Values::small,
                      statistics, moments),
      plain_reduction("clustered columns", {f32, channels_last({6, 8, 20, 20})}, Values::clustered,
                      statistics, clustered),
      plain_reduction("clustered rows", rows(f32, {6, 3, 30, 30}), Values::clustered, statistics,
                      clustered),
      plain_reduction("long sum", rows(f32, {600001}), Values::clustered, {{0}, {sum}}, {16}),
      plain_reduction("long columns", rows(f32, {70001, 3}), Values::clustered, {{0}, {sum}}, {16}),
      plain_reduction("long f16 mean", rows(f16, {70000}), Values::taps, {{0}, {mean}}, {1}),
      plain_reduction("long bf16 sums", rows(bf16, {4096, 2}), Values::taps, {{0}, {sum}}, {}),
      plain_reduction("long ties", rows(f32, {2, 90001}), Values::small,
                      {{1}, {argmax, argmin, max}}, {}),
      plain_reduction("long NaN", rows(f32, {40001, 5}), Values::some_nan,
                      {{0}, {argmax, argmin, min}}, {}),
      plain_reduction("many short rows", rows(f32, {20011, 10}), Values::small,
                      {{1}, {max, sum, argmax}}, {}),
      plain_reduction("extreme integers", rows(i64, {71, 70}), Values::edges,
                      {{1}, {sum, max, argmin}}, {}),
      plain_reduction("any and all", rows(boolean, {50, 3}), Values::small, {{1}, {max, min}}, {}),
  };
  Random random(3);
  for (int number = 0; number < 100; ++number) cases.push_back(random_reduction(random, number));
  return cases;
}

std::vector<Case> fold_cases() {
  std::vector cases = {
      max_pool_gradient({3, 32, 6, 8}, 2, 2, false), max_pool_gradient({2, 64, 7, 7}, 2, 2, true),
      max_pool_gradient({2, 5, 9, 11}, 3, 2, false), max_pool_gradient({2, 8, 6, 7}, 3, 1, true),
      max_pool_gradient({5, 32, 28, 28}, 2, 2, false)};
  Random random(4);
  for (int number = 0; number < 40; ++number) cases.push_back(random_fold(random, number));
  return cases;
}

}  // namespace ferry::core::problems
