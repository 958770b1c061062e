// The quantised products against sums in f64, and what a file's integers become.

#include <hwy/targets.h>

#include <random>

#include "tensor/quantised/products.hpp"
#include "writing.hpp"

namespace ferry::testing {
namespace {

Tensor codes(const Shape& shape, DType dtype) {
  return (floor(rand(shape) * 256) - (dtype == DType::i8 ? 128 : 0)).to(dtype);
}

Tensor centred(const Tensor& values, const Tensor& zero) {
  return values.to(DType::f64) - zero.to(DType::f64);
}

class QuantisedProducts : public ::testing::Test {
 protected:
  void TearDown() override { hwy::DisableTargets(0); }

  /// With each instruction set, and on the reference device, which has only the decompositions.
  template <class Check>
  void everywhere(int cases, const Check& check) {
    seed(5);
    for (const int64_t disabled : {0LL, 2 * HWY_AVX3 - 1, 2 * HWY_AVX2 - 1}) {
      hwy::DisableTargets(disabled);
      for (int i = 0; i < cases; ++i) {
        SCOPED_TRACE(i);
        check(i % 6 == 5 ? reference_device() : Device());
      }
    }
  }

  int64_t one_of(std::initializer_list<int64_t> sizes) {
    return sizes.begin()[random_() % sizes.size()];
  }
  DType any_bytes() { return one_of({0, 1}) == 0 ? DType::u8 : DType::i8; }

  /// Eagerly, and in a plan that prepacks the weights and has more to do with the result.
  template <class F>
  static void expect_close(const F& f, const Tensor& x, const Tensor& wanted, double tolerance) {
    EXPECT_TRUE(is_close(f(x), wanted, tolerance));
    EXPECT_TRUE(
        is_close(compile([&](const Tensor& given) { return -f(given); })(x), -wanted, tolerance));
  }

 private:
  std::mt19937 random_{5};
};

TEST_F(QuantisedProducts, OfMatricesAreExact) {
  everywhere(18, [&](const Device& device) {
    const int64_t depth = one_of({1, 7, 64, 300, 2050, 4500}),
                  columns = one_of({1, 17, 64, 72, 300});
    const int64_t rows = depth > 300 ? one_of({1, 7}) : one_of({1, 5, 13, 160});
    const DType left = any_bytes(), right = any_bytes();
    const Tensor a = codes({2, rows, depth}, left),
                 a_zero = codes(one_of({0, 0, 0, 1}) == 0 ? Shape() : Shape{rows, 1}, left);
    Tensor b = one_of({0, 1}) == 0 ? codes({depth, columns}, right)
                                   : transpose(codes({columns, depth}, right));
    const Tensor b_zero = one_of({0, 1}) == 0 ? zeros({}, right) : codes({columns}, right);
    expect_close(
        [&, weights = Codes{b.to(device), b_zero.to(device)},
         zero = a_zero.to(device)](const Tensor& x) {
          return integer_matmul({x, zero}, weights, DType::i32);
        },
        a.to(device), matmul(centred(a, a_zero), centred(b, b_zero)), 0);
  });
}

TEST_F(QuantisedProducts, OfDequantisedTensorsDoNotWrapAround) {
  constexpr int64_t depth = 40000;
  GraphWriter graph = GraphWriter().input("x", {"1", "depth"}).stored("scale", full({}, 1.0 / 255));
  graph.stored("codes", full({depth, 1}, 255, DType::u8));
  graph.node("QuantizeLinear", {"x", "scale"}, "q").node("DequantizeLinear", {"q", "scale"}, "a");
  graph.node("DequantizeLinear", {"codes", "scale"}, "b").node("MatMul", {"a", "b"}, "y");
  EXPECT_TRUE(holds(graph.output("y").load()(ones({1, depth})) / depth, {1}, 1e-5));
}

TEST_F(QuantisedProducts, ByBlocksLoseNothingToAnOutlier) {
  // The first column ignores the first input, and both count the others once.
  std::vector<uint8_t> fields(32, 129);
  fields[0] = 128;
  const BlockwiseWeights weights = {Tensor(fields, {2, 1, 16}), ones({2, 1}), {}, 8};
  for (const float outlier : {1e30F, INFINITY}) {
    std::vector<float> x(16, 0.25F);
    x[0] = outlier;
    const auto y = blockwise_matmul(Tensor(x, {1, 16}), weights, false).to_vector<float>();
    EXPECT_TRUE(std::isinf(outlier) ? std::isnan(y[0]) : y[0] == 3.75F) << y[0];
    EXPECT_EQ(y[1], outlier);
  }
}

TEST_F(QuantisedProducts, ThatConvolveAreExact) {
  everywhere(18, [&](const Device& device) {
    const int64_t groups = one_of({1, 1, 3, 21}), size = one_of({1, 3});
    const int64_t ins = groups == 21 ? 1 : one_of({3, 8, 260 / groups}),
                  outs = groups == 21 ? 21 : groups * one_of({2, 20});
    const ConvGeometry geometry = {one_of({1, 2}), one_of({0, 2}), one_of({1, 2}), groups};
    const DType left = any_bytes(), right = any_bytes();
    const Tensor x = one_of({0, 1, 1}) == 0
                         ? codes({2, groups * ins, 5, 6}, left)
                         : permute(codes({2, 5, 6, groups * ins}, left), {0, 3, 1, 2});
    const Tensor w = codes({outs, ins, size, size}, right), x_zero = codes({}, left),
                 w_zero = codes({outs}, right);
    expect_close(
        [&, weights = Codes{w.to(device), w_zero.to(device)},
         zero = x_zero.to(device)](const Tensor& given) {
          return integer_conv({given, zero}, weights, geometry, DType::i32);
        },
        x.to(device),
        conv(centred(x, x_zero), centred(w, reshape(w_zero, {outs, 1, 1, 1})), geometry), 0);
  });
}

TEST_F(QuantisedProducts, ByBlocksAreAsGoodAsF32UnlessTheyMayRound) {
  everywhere(12, [&](const Device& device) {
    const int64_t bits = one_of({2, 4, 8}), block = one_of({16, 32, 128}), blocks = one_of({1, 3});
    const int64_t depth = blocks * block - one_of({0, 5}), columns = one_of({1, 40, 130}),
                  levels = 1 << bits;
    const Tensor fields = floor(rand({columns, blocks, block * bits / 8, 8 / bits}) * levels);
    const Tensor places = floor(pow(levels, arange(8 / bits).to(DType::f64)) + 0.5);
    BlockwiseWeights weights = {
        sum(fields * places, {.axis = 3}).to(DType::u8), randn({columns, blocks}), {}, bits};
    Tensor zeros = full({columns, blocks}, static_cast<double>(levels) / 2);
    if (one_of({0, 1}) == 0)
      weights.zeros = (zeros = floor(rand({columns, blocks}) * levels)).to(DType::u8).to(device);
    const Tensor matrix = centred(reshape(fields, {columns, blocks, block}), unsqueeze(zeros, 2)) *
                          unsqueeze(weights.scales, 2);
    weights.codes = weights.codes.to(device);
    weights.scales = weights.scales.to(device);
    const Tensor x = randn({one_of({1, 8, 27}), depth});
    const Tensor wanted =
        matmul(x.to(DType::f64),
               transpose(slice(reshape(matrix, {columns, blocks * block}), 1, {0, depth})));
    // The terms may cancel, so the error is held to their size and not to the sum's.
    const double size =
        max(matmul(abs(x),
                   abs(transpose(slice(reshape(matrix, {columns, blocks * block}), 1, {0, depth})))
                       .to(DType::f32)))
            .item<double>();
    const double scale = size / std::max(max(abs(wanted)).item<double>(), 1.0);
    for (const bool may_round : {false, true}) {
      expect_close([&](const Tensor& given) { return blockwise_matmul(given, weights, may_round); },
                   x.to(device), wanted, scale * (may_round ? 1e-2 : 1e-6));
    }
    EXPECT_TRUE(
        std::isnan(sum(blockwise_matmul(x.to(device) * NAN, weights, true)).item<double>()));
  });
}

/// A convolution whose input and weight are dequantised.
GraphWriter with_conversions() {
  seed(2);
  GraphWriter graph =
      GraphWriter().input("x", {"1", "4", "3", "3"}).stored("scale", full({}, 0.02));
  graph.stored("zero", full({}, 120, DType::u8)).stored("bias", randn({6}));
  graph.stored("filters", codes({6, 4, 3, 3}, DType::i8)).stored("scales", rand({6}) / 100);
  graph.node("QuantizeLinear", {"x", "scale", "zero"}, "q")
      .node("DequantizeLinear", {"q", "scale", "zero"}, "input");
  graph.node("DequantizeLinear", {"filters", "scales"}, "weight", {integer_attribute("axis", 0)});
  return graph
      .node("Conv", {"input", "weight", "bias"}, "y", {list_attribute("pads", {1, 1, 1, 1})})
      .output("y");
}

TEST(QuantisedFiles, MultiplyTheIntegersThatWereDequantised) {
  const OnnxModel model = with_conversions().load();
  const Tensor x = randn({1, 4, 3, 3});
  const Tensors reals = with_conversions().load(17, {.outputs = {"input", "weight"}}).run({x});
  const Tensor wanted =
      conv(reals[0], reals[1], {.pad = 1}) + reshape(model.param("bias"), {6, 1, 1});
  for (const Device& device : devices())
    EXPECT_TRUE(is_close(to(model, device)(x.to(device)), wanted, 1e-5));
  EXPECT_NE(compile(model).graph(x).find("integer product"), std::string::npos);
  EXPECT_EQ(state(f16(model)).at("filters").dtype(), DType::i8);
}

TEST(QuantisedFiles, MayHoldFourBitWeights) {
  constexpr int onnx_int4 = 22;
  // Each row is 1, -2.
  const Message nibbles = tensor_header("w", onnx_int4, {32, 2}).text(9, std::string(32, '\xe1'));
  GraphWriter graph = GraphWriter().input("x", {"32"}).stored(nibbles);
  graph.stored("scales", Tensor({1.F, 2.F, 3.F, 4.F}, {2, 2}));
  graph.node("DequantizeLinear", {"w", "scales"}, "weight",
             {integer_attribute("axis", 0), integer_attribute("block_size", 16)});
  GraphWriter other = graph;
  const OnnxModel model = graph.node("MatMul", {"x", "weight"}, "y").output("y").load(21);
  for (const Device& device : devices())
    EXPECT_TRUE(holds(to(model, device)(ones({32}).to(device)), {64, -192}, 1e-4));
  EXPECT_NE(compile(model).graph(ones({32})).find("blockwise product"), std::string::npos);
  EXPECT_EQ(state(model).at("w").elements(), 32);
  other.node("QuantizeLinear", {"weight", "scales", "w"}, "y").output("y");
  EXPECT_TRUE(fails_with<FileError>([&] { other.load(21); }, {"under 8 bits"}));
}

TEST(QuantisedFiles, DequantiseOnlyTheRowsThatAreLookedUpAndSeeThroughATranspose) {
  for (const int64_t axis : {0, 1}) {
    GraphWriter graph =
        GraphWriter().input("ids", {"1", "2"}, onnx_int64).stored("w", codes({20, 20}, DType::u8));
    graph.stored("scales", rand({20}) / 100).stored("zeros", codes({20}, DType::u8));
    graph.node("DequantizeLinear", {"w", "scales", "zeros"}, "table",
               {integer_attribute("axis", axis)});
    graph.node("Gather", {"table", "ids"}, "rows").node("Transpose", {"table"}, "turned");
    const OnnxModel model = graph.node("MatMul", {"rows", "turned"}, "y").output("y").load();
    const Tensor ids = Tensor({int64_t{7}, int64_t{-1}}, {1, 2});
    const Tensor table = graph.load(17, {.outputs = {"table"}}).run({})[0];
    EXPECT_TRUE(is_close(model(ids), matmul(gather(table, ids), transpose(table)), 1e-5));
    EXPECT_EQ(compile(model).graph(ids).find("f32 [20, 20]") == std::string::npos, axis == 0);
  }
}

TEST(QuantisedFiles, AreNeverKeptAsReals) {
  GraphWriter graph = GraphWriter().input("x", {"1", "512", "1"}).stored("scale", full({}, 0.01));
  graph.stored("w", codes({512, 512, 1}, DType::i8))
      .node("DequantizeLinear", {"w", "scale"}, "weight");
  const auto model = compile(graph.node("Conv", {"x", "weight"}, "y").output("y").load());
  const KernelProfile profile = profile_kernels([&] { model(ones({1, 512, 1})); });
  // A profile has only the kernels that run at every call.
  EXPECT_TRUE(std::ranges::any_of(profile.kernels, [](const KernelTime& kernel) {
    return kernel.problem.starts_with("elementwise -> f32 [512, 512, 1]");
  }));
}

}  // namespace
}  // namespace ferry::testing
