#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

using enum DType;

/// Sums of products of small integers are exact in any order.
constexpr Tolerance exact = {};

struct Product {
  Anchor anchor;
  DType dtype;
  Layout left, right, result;
  bool fused_loads = false;
  bool fused_store = false;
  Values left_values = Values::small;
};

Case product_case(const std::string& name, const Product& product) {
  const DType dtype = product.dtype;
  Draft d;
  for (const Layout* layout : {&product.left, &product.right}) {
    Term x = d.read(dtype, *layout, layout == &product.left ? product.left_values : Values::small);
    // The shift shows whether padding is zeroed before the load's expression or after it.
    if (product.fused_loads) x = d.plus(x, d.read(dtype, per_channel(layout->shape)));
    d.load(layout->shape, {x});
  }
  std::vector results = {d.anchor(0, dtype)};
  if (product.fused_store) {
    const Term biased = d.plus(results[0], d.read(dtype, per_channel(product.result.shape)));
    results = {d.relu6(biased), d.apply(ScalarOp::less, biased, d.real(0, dtype))};
  }
  Case test = d.store(name, product.anchor, results, {product.result}, exact);
  test.is_large = product.left.shape.elements() + product.result.shape.elements() > 30000;
  return test;
}

Product matrices(DType dtype, int64_t m, int64_t k, int64_t n, bool flip_left, bool flip_right) {
  const auto matrix = [](const Shape& shape, bool flip) {
    return dense_layout(shape, flip ? AxisList{1, 0} : AxisList{0, 1});
  };
  return {Matmul{}, dtype, matrix({m, k}, flip_left), matrix({k, n}, flip_right),
          matrix({m, n}, false)};
}

DType random_dtype(Random& random) { return random.pick({f32, f32, f32, f32, f64, f16, bf16}); }

Case random_matmul(Random& random, int number) {
  const Shape batch = random.shape(number % 3, 4);
  const auto size = [&] { return random.pick<int64_t>({1, 2, 7, 8, 16, 33, 50}); };
  const int64_t m = size();
  const int64_t k = size();
  const int64_t n = size();
  const Shape result = joined(batch, {m, n});
  return product_case("matmul " + std::to_string(number),
                      {Matmul{}, random_dtype(random), random.readable(joined(batch, {m, k})),
                       random.readable(joined(batch, {k, n})),
                       random.one_in(4) ? random.permuted(result) : row_major_layout(result),
                       random.one_in(4), random.one_in(3)});
}

/// The operands of one direction, channels last.
Product directed(Convolution op, Direction direction, DType dtype) {
  op.direction = direction;
  return {op, dtype, channels_last(direction == Direction::data_gradient ? op.output : op.input),
          channels_last(direction == Direction::weight_gradient ? op.output : op.weight),
          channels_last(op.result_shape())};
}

Convolution square(int64_t batch, int64_t ins, int64_t outs, int64_t side, int64_t taps,
                   int64_t stride = 1, int64_t groups = 1) {
  const int64_t pad = taps / 2;
  const int64_t out = (side + 2 * pad - taps) / stride + 1;
  return {.input = {batch, ins, side, side},
          .weight = {outs, ins / groups, taps, taps},
          .output = {batch, outs, out, out},
          .stride = {stride, stride},
          .dilation = {1, 1},
          .pad = {pad, pad},
          .groups = groups};
}

Convolution random_geometry(Random& random, int rank) {
  const int64_t groups = random.pick({1, 1, 1, 2, 5});
  const int64_t ins = random.pick({1, 1, 3, groups == 1 ? 8 : 2});
  const int64_t outs = groups * random.pick({1, 2, groups == 1 ? 17 : 3});
  const int64_t batch = random.between(1, 2);
  Convolution op{.input = {batch, ins * groups},
                 .weight = {outs, ins},
                 .output = {batch, outs},
                 .groups = groups};
  for (int axis = 0; axis < rank; ++axis) {
    op.weight.push_back(random.between(1, 3));
    op.output.push_back(random.between(1, rank == 1 ? 30 : 9 - 2 * rank));
    op.stride.push_back(random.pick({1, 1, 2, 3}));
    op.dilation.push_back(random.pick({1, 1, 2}));
    op.pad.push_back(random.pick({0, 0, 1, 1, 1, -1, 4}));
    op.input.push_back(0);
    op.input[axis + 2] = std::max<int64_t>(1, op.far_pad(axis) - random.between(-1, 2));
  }
  return op;
}

Case random_convolution(Random& random, int number) {
  const Convolution op = random_geometry(random, 1 + number / 3 % 3);
  Product product = directed(op, static_cast<Direction>(number % 3), random_dtype(random));
  if (random.one_in(3)) product.left = random.readable(product.left.shape);
  if (random.one_in(3)) product.right = random.readable(product.right.shape);
  if (random.one_in(4)) product.result = random.permuted(product.result.shape);
  product.fused_loads = random.one_in(4);
  product.fused_store = random.one_in(3);
  return product_case("convolution " + std::to_string(number), product);
}

}  // namespace

std::vector<Case> matmul_cases() {
  Product full_precision = matrices(f32, 40, 64, 48, false, false);
  full_precision.left_values = Values::wide;
  Product with_nan = matrices(f32, 20, 9, 20, false, true);
  with_nan.left_values = Values::some_nan;
  with_nan.fused_store = true;
  std::vector cases = {
      product_case("full f32 precision", full_precision),
      product_case("NaN and infinity", with_nan),
      product_case("dense layer", matrices(f32, 128, 300, 72, false, true)),
      product_case("dense layer's weights", matrices(f32, 40, 64, 600, true, false)),
      product_case("bf16 tiles", matrices(bf16, 136, 64, 136, false, true)),
      product_case("f16 tiles", matrices(f16, 72, 96, 40, true, false)),
      product_case("long depth", matrices(f32, 5, 20011, 9, true, false)),
      product_case("tall", matrices(f64, 9001, 6, 10, false, false)),
  };
  Random random(5);
  for (int number = 0; number < 45; ++number) cases.push_back(random_matmul(random, number));
  return cases;
}

std::vector<Case> convolution_cases() {
  const struct {
    const char* name;
    Convolution op;
    DType dtype;
  } layers[] = {
      {"first layer", square(6, 1, 32, 28, 3), f32},
      {"wide layer", square(2, 32, 64, 7, 3), f32},
      {"strided layer", square(2, 16, 24, 9, 3, 2), f32},
      {"bf16 layer", square(2, 16, 32, 6, 3), bf16},
      {"f16 pointwise layer", square(3, 24, 40, 7, 1, 2), f16},
      {"depthwise layer", square(2, 24, 24, 10, 3, 1, 24), f32},
      {"grouped layer", square(2, 32, 32, 5, 3, 1, 2), f32},
      {"huge batch", square(65537, 1, 1, 1, 1), f32},
  };
  std::vector<Case> cases;
  for (const auto& [name, op, dtype] : layers) {
    for (const int direction : {0, 1, 2}) {
      cases.push_back(product_case(name, directed(op, static_cast<Direction>(direction), dtype)));
    }
  }
  Random random(6);
  for (int number = 0; number < 108; ++number) cases.push_back(random_convolution(random, number));
  return cases;
}

std::vector<Case> tensor_core_cases() {
  std::vector<Case> cases;
  for (const int direction : {0, 1, 2}) {
    const auto layer = [&](const Convolution& op, DType dtype) {
      return directed(op, static_cast<Direction>(direction), dtype);
    };
    Product fused = layer(square(1, 24, 40, 7, 3, 2), f16);
    fused.fused_loads = fused.fused_store = true;
    cases.push_back(product_case("bf16 layer", layer(square(3, 40, 72, 11, 3), bf16)));
    cases.push_back(product_case("stem", layer(square(2, 3, 24, 18, 7, 2), bf16)));
    cases.push_back(product_case("fused layer", fused));
    cases.push_back(product_case("TF32 layer", layer(square(2, 12, 20, 9, 3), f32)));
  }
  cases.push_back(product_case("odd matrices", matrices(bf16, 37, 75, 35, true, true)));
  cases.push_back(product_case("wide matrices", matrices(f16, 264, 72, 280, true, false)));
  return cases;
}

}  // namespace ferry::core::problems
