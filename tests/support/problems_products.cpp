#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

using enum DType;

/// Sums of products of small integers are exact in any order.
constexpr Tolerance exact = {};

struct Product {
  FusionRoot root;
  DType dtype;
  Layout left, right, result;
  bool fused_prologues = false;
  bool fused_epilogue = false;
  Values left_values = Values::small;
  bool has_side = false;
  bool is_wide = false;  ///< Its result is the f32 accumulator.
  bool side_keeps_samples = false;
};

/// Adds a residual, and gathers what a batch norm wants in its forward and backward passes.
Case with_side_reduction(const std::string& name, const Product& product, Draft& d) {
  const Term residual = d.read(product.dtype, product.result);
  const Term scale = d.read(f32, per_channel(product.result.shape));
  const Term stored = d.cast(d.root(0, product.dtype), f32);
  const Expr elements =
      d.finish(std::vector{stored, stored, d.times(d.times(stored, d.cast(residual, f32)), scale)});
  // Only a mean and a variance round.
  Case test = d.store(name, product.root, {d.plus(d.root(0, product.dtype), residual)},
                      {product.result}, {64, 1});

  Reduction reduction{product.side_keeps_samples ? AxisList{} : AxisList{0},
                      {Reducer::mean, Reducer::variance, Reducer::sum}};
  Shape kept = repeated(product.result.rank(), 1);
  for (int axis = product.side_keeps_samples ? 0 : 1; axis < 2; ++axis)
    kept[axis] = product.result.shape[axis];
  for (int axis = 2; axis < kept.rank(); ++axis) reduction.axes.push_back(axis);
  ExprBuilder b;
  const Expr results = b.finish(std::vector{b.root(0, f32), b.root(1, f32), b.root(2, f32)});
  test.problem.side = {elements,
                       reduction,
                       {kept, {}, results},
                       std::vector(3, Operand{f32, row_major_layout(kept)})};
  return test;
}

Case product_case(const std::string& name, const Product& product) {
  const DType dtype = product.dtype;
  Draft d;
  for (const Layout* layout : {&product.left, &product.right}) {
    Term x = d.read(dtype, *layout, layout == &product.left ? product.left_values : Values::small);
    // The shift shows whether padding is zeroed before the load's expression or after it.
    if (product.fused_prologues) x = d.plus(x, d.read(dtype, per_channel(layout->shape)));
    d.load(layout->shape, {x});
  }
  if (product.has_side) return with_side_reduction(name, product, d);
  const DType result = product.is_wide ? f32 : dtype;
  std::vector results = {d.root(0, result)};
  if (product.fused_epilogue) {
    const Term biased = d.plus(results[0], d.read(result, per_channel(product.result.shape)));
    results = {d.relu6(d.cast(biased, dtype)), d.apply(ScalarOp::less, biased, d.real(0, result))};
  }
  Case test = d.store(name, product.root, results, {product.result}, exact);
  test.problem.prologues[1].is_invariant = product.right.shape.elements() % 3 == 0;
  test.is_large = product.left.shape.elements() + product.result.shape.elements() > 30000;
  return test;
}

/// Reads a matrix of each of `added`, a number for each row and one for each column, and writes a
/// matrix of each of `written`. A side reduction sums the columns of the first.
Case with_matrices(const Product& product, const std::vector<DType>& added,
                   const std::vector<DType>& written, bool has_side) {
  Draft d;
  for (const Layout* layout : {&product.left, &product.right})
    d.load(layout->shape, {d.read(product.dtype, *layout)});
  const Shape& shape = product.result.shape;
  Shape columns = repeated(shape.rank(), 1), rows = shape;
  std::swap(columns[shape.rank() - 1], rows[shape.rank() - 1]);
  Term sum = d.root(0, f32);
  for (const Shape& vector : {rows, columns})
    sum = d.plus(sum, d.read(f32, broadcast_layout(row_major_layout(vector), shape)));
  for (const DType dtype : added) sum = d.plus(sum, d.cast(d.read(dtype, product.result), f32));
  std::vector<Term> results;
  results.reserve(written.size());
  for (const DType dtype : written) results.push_back(d.cast(sum = d.plus(sum, sum), dtype));
  Case test = d.store("matrices in the epilogue", product.root, results, {product.result}, exact);
  if (!has_side) return test;
  ExprBuilder b;
  test.problem.side = {b.finish(b.cast(b.root(0, written[0]), f32)),
                       {row_major_order(shape.rank() - 1), {Reducer::sum}},
                       {columns, {}, leaf_expr(ScalarOp::root, f32)},
                       {{f32, row_major_layout(columns)}}};
  return test;
}

/// As a dense layer's weight gradient does for its bias.
Case with_sum_of_factor(const Product& product, int factor) {
  Case test = product_case("sum of a factor", product);
  const Shape kept = {1, product.result.shape[factor]};
  ExprBuilder b;
  test.problem.side = {b.finish(b.cast(b.root(0, product.dtype), f32)),
                       {{0}, {Reducer::sum}},
                       {kept, {}, leaf_expr(ScalarOp::root, f32)},
                       {{f32, row_major_layout(kept)}},
                       factor};
  return test;
}

Product matrices(DType dtype, int64_t m, int64_t k, int64_t n, bool flip_left, bool flip_right) {
  const auto matrix = [](const Shape& shape, bool flip) {
    return dense_layout(shape, flip ? AxisList{1, 0} : AxisList{0, 1});
  };
  return {Matmul{}, dtype, matrix({m, k}, flip_left), matrix({k, n}, flip_right),
          matrix({m, n}, false)};
}

Product wide(Product product, bool fused_epilogue) {
  product.is_wide = true;
  product.fused_epilogue = fused_epilogue;
  return product;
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
  product.fused_prologues = random.one_in(4);
  product.fused_epilogue = random.one_in(3);
  return product_case("convolution " + std::to_string(number), product);
}

}  // namespace

std::vector<Case> matmul_cases() {
  Product full_precision = matrices(f32, 40, 64, 48, false, false);
  full_precision.left_values = Values::wide;
  Product with_nan = matrices(f32, 20, 9, 20, false, true);
  with_nan.left_values = Values::some_nan;
  with_nan.fused_epilogue = true;
  std::vector cases = {
      product_case("full f32 precision", full_precision),
      product_case("NaN and infinity", with_nan),
      product_case("dense layer", matrices(f32, 128, 300, 72, false, true)),
      product_case("dense layer's weights", matrices(f32, 40, 64, 600, true, false)),
      product_case("bf16 tiles", matrices(bf16, 136, 64, 136, false, true)),
      product_case("f16 tiles", matrices(f16, 72, 96, 40, true, false)),
      product_case("bf16 to f32", wide(matrices(bf16, 136, 640, 136, false, true), false)),
      product_case("f16 with an f32 bias", wide(matrices(f16, 72, 96, 40, false, true), true)),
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
      {"phases of one pixel and of four", square(1, 8, 8, 3, 3, 2, 2), f32},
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

std::vector<Case> tensor_core_cases(DType half) {
  std::vector<Case> cases;
  for (const int direction : {0, 1, 2}) {
    const auto layer = [&](const Convolution& op, DType dtype) {
      return directed(op, static_cast<Direction>(direction), dtype);
    };
    Product fused = layer(square(1, 24, 40, 7, 3, 2), f16);
    fused.fused_prologues = fused.fused_epilogue = true;
    cases.push_back(product_case("layer", layer(square(3, 40, 72, 11, 3), half)));
    cases.push_back(product_case("stem", layer(square(2, 3, 24, 18, 7, 2), half)));
    cases.push_back(product_case("fused layer", fused));
    const Product accumulating = wide(layer(square(2, 64, 64, 8, 3), f16), direction == 0);
    cases.push_back(product_case("layer with f32 results", accumulating));
    cases.push_back(product_case("TF32 layer", layer(square(2, 12, 20, 9, 3), f32)));
  }
  cases.push_back(product_case("odd matrices", matrices(half, 37, 75, 35, true, true)));
  cases.push_back(
      product_case("f32 results", wide(matrices(half, 264, 128, 256, false, true), false)));
  cases.push_back(product_case("wide matrices", matrices(f16, 264, 72, 280, true, false)));
  return cases;
}

std::vector<Case> side_reduction_cases(DType half) {
  const auto gathering = [](const char* name, Product product) {
    product.has_side = true;
    return product_case(name, product);
  };
  return {
      gathering("layer", directed(square(3, 16, 72, 9, 3), Direction::forward, half)),
      gathering("strided shortcut",
                directed(square(3, 24, 16, 9, 1, 2), Direction::data_gradient, f16)),
      gathering("odd matrices", matrices(half, 150, 20, 35, false, true)),
      gathering("stem", directed(square(2, 3, 24, 18, 7, 2), Direction::forward, half)),
      gathering("grouped layer", directed(square(2, 32, 32, 5, 3, 1, 2), Direction::forward, f16)),
      gathering("TF32 layer", directed(square(2, 12, 20, 9, 3, 2), Direction::data_gradient, f32))};
}

std::vector<Case> tma_cases() {
  const Convolution volume{.input = {2, 64, 4, 6, 5},
                           .weight = {64, 64, 3, 2, 3},
                           .output = {2, 64, 2, 5, 3},
                           .stride = {2, 1, 1},
                           .dilation = {1, 1, 2},
                           .pad = {1, 0, 1}};
  const Convolution line{.input = {3, 128, 50},
                         .weight = {128, 64, 5},
                         .output = {3, 128, 17},
                         .stride = {3},
                         .dilation = {1},
                         .pad = {2},
                         .groups = 2};
  std::vector<Case> cases;
  for (const int direction : {0, 1, 2}) {
    for (const Convolution& op :
         {square(5, 64, 64, 11, 3), square(2, 128, 128, 9, 3), square(3, 128, 64, 9, 3, 2),
          square(7, 24, 136, 13, 1), square(4, 72, 264, 10, 1, 2), square(3, 32, 32, 13, 3),
          square(2, 48, 16, 17, 3), square(2, 16, 96, 12, 5), square(3, 40, 24, 11, 3),
          square(2, 64, 64, 9, 3, 1, 4), volume, line}) {
      // TMA takes no weight gradient whose taps have such a number of channels.
      if (direction == 2 && op.weight[1] == 40) continue;
      Product product =
          directed(op, static_cast<Direction>(direction), direction == 1 ? f16 : bf16);
      product.has_side = direction < 2 && op.groups == 1;
      product.fused_epilogue = !product.has_side;
      cases.push_back(product_case("layer", product));
    }
  }
  for (const int flips : {0, 1, 2, 3}) {
    cases.push_back(
        product_case("matrices", matrices(f16, 296, flips == 2 ? 1096 : 72, flips == 2 ? 40 : 280,
                                          flips / 2 != 0, flips % 2 != 0)));
  }
  cases.push_back(product_case(
      "one matrix for a batch",
      {Matmul{}, bf16, row_major_layout({3, 70, 40}),
       broadcast_layout(row_major_layout({40, 24}), {3, 40, 24}), row_major_layout({3, 70, 24})}));
  cases.push_back(with_sum_of_factor(matrices(bf16, 504, 1099, 264, true, false), 0));
  cases.push_back(with_sum_of_factor(matrices(f16, 256, 640, 584, true, false), 1));
  // Between them, tiles that pair up both ways, and tiles that do not.
  cases.push_back(
      with_matrices(matrices(bf16, 760, 264, 376, false, true), {}, {bf16, bf16}, false));
  cases.push_back(with_matrices(matrices(bf16, 499, 320, 760, false, false), {bf16}, {bf16}, true));
  cases.push_back(with_matrices(matrices(f16, 512, 256, 512, true, true), {f32}, {f32}, false));
  cases.push_back(with_matrices(matrices(f16, 130, 64, 200, false, true), {f16, f32}, {f16}, true));
  cases.push_back(with_matrices({Matmul{}, bf16, row_major_layout({3, 250, 256}),
                                 row_major_layout({3, 256, 120}), row_major_layout({3, 250, 120})},
                                {bf16}, {f32}, false));
  return cases;
}

std::vector<Case> depthwise_cases() {
  const Convolution volume{.input = {2, 6, 3, 5, 4},
                           .weight = {6, 1, 3, 3, 2},
                           .output = {2, 6, 3, 3, 3},
                           .stride = {1, 1, 1},
                           .dilation = {1, 2, 1},
                           .pad = {1, 1, 0},
                           .groups = 6};
  std::vector<Case> cases;
  for (const Convolution& op :
       {square(3, 24, 24, 11, 3, 1, 24), square(2, 268, 268, 9, 3, 2, 268),
        square(2, 5, 5, 6, 5, 1, 5), square(9, 8, 8, 14, 2, 3, 8), volume}) {
    for (const int direction : {0, 1, 2}) {
      Product product =
          directed(op, static_cast<Direction>(direction), op.groups % 8 == 0 ? bf16 : f32);
      product.has_side = direction < 2 && op.groups != 5;
      product.fused_prologues = product.fused_epilogue = op.groups == 5;
      cases.push_back(product_case("depthwise layer", product));
    }
  }
  return cases;
}

std::vector<Case> large_window_cases() {
  std::vector<Case> cases;
  for (const Convolution& op : {square(3, 24, 24, 9, 7, 1, 24), square(2, 268, 268, 15, 5, 1, 268),
                                square(2, 6, 6, 7, 5, 1, 6), square(3, 16, 16, 17, 7, 2, 16)}) {
    for (const Direction direction : {Direction::forward, Direction::data_gradient}) {
      Product product = directed(op, direction, op.groups % 8 == 0 ? f16 : f32);
      product.has_side = true;
      product.side_keeps_samples = direction == Direction::forward;
      cases.push_back(product_case("large window", product));
    }
  }
  return cases;
}

std::vector<Case> small_group_cases(DType half) {
  std::vector<Case> cases;
  for (const Convolution& op : {square(2, 32, 32, 7, 3, 1, 8), square(3, 128, 128, 13, 3, 2, 16),
                                square(2, 48, 96, 9, 3, 1, 24), square(5, 96, 96, 17, 3, 1, 4)}) {
    for (const int direction : {0, 1, 2}) {
      Product product =
          directed(op, static_cast<Direction>(direction), op.groups == 16 ? f16 : half);
      product.fused_epilogue = op.groups != 24;
      if (op.groups == 8 || op.groups == 4) product.left_values = Values::rare_nan;
      cases.push_back(product_case("small groups", product));
    }
  }
  return cases;
}

std::vector<Case> first_layer_cases() {
  const Convolution clip{.input = {2, 3, 4, 11, 13},
                         .weight = {16, 3, 3, 5, 5},
                         .output = {2, 16, 4, 6, 7},
                         .stride = {1, 2, 2},
                         .dilation = {1, 1, 1},
                         .pad = {1, 2, 2}};
  const Convolution sound{.input = {3, 1, 403},
                          .weight = {40, 1, 10},
                          .output = {3, 40, 79},
                          .stride = {5},
                          .dilation = {1},
                          .pad = {-1}};
  std::vector<Case> cases;
  for (const Convolution& op : {square(2, 3, 24, 19, 7, 2), square(3, 3, 32, 18, 3, 2),
                                square(2, 1, 16, 11, 3), square(2, 3, 40, 33, 8, 8), clip, sound}) {
    for (const Direction direction : {Direction::forward, Direction::weight_gradient}) {
      Product product = directed(op, direction, op.input[1] == 1 ? f16 : bf16);
      product.left = row_major_layout(op.input);
      product.fused_epilogue = true;
      if (direction == Direction::forward && op.stride[0] == 2)
        product.left_values = Values::rare_nan;
      cases.push_back(product_case("first layer", product));
    }
  }
  return cases;
}

}  // namespace ferry::core::problems
