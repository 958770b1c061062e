// An imported model that is right in f32 stays right in half precision.

#include "writing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

constexpr float lowest = std::numeric_limits<float>::lowest();

/// p = x, through a layer with weights.
GraphWriter first_layer(DType dtype = DType::f32) {
  return GraphWriter()
      .input("x", {"1", "2"}, onnx_type(dtype))
      .stored("w", Tensor({1.F, 0.F, 0.F, 1.F}, {2, 2}).to(dtype))
      .stored("two", full({}, 2, dtype))
      .stored("eps", full({}, 1e-6, dtype))
      .node("MatMul", {"x", "w"}, "p");
}

/// y = c / sqrt(v + eps)
GraphWriter& dividing(GraphWriter& graph, const std::string& c) {
  return graph.node("Add", {"v", "eps"}, "e").node("Sqrt", {"e"}, "d").node("Div", {c, "d"}, "y");
}

GraphWriter rms_norm(DType dtype = DType::f32) {
  return dividing(first_layer(dtype).node("Pow", {"p", "two"}, "s").node("ReduceMean", {"s"}, "v"),
                  "p");
}

GraphWriter masking(GraphWriter graph) {
  return graph.node("Mul", {"x", "low"}, "m")
      .node("Add", {"p", "m"}, "s")
      .node("Softmax", {"s"}, "y");
}

struct Case {
  const char* name;
  GraphWriter graph;
  std::vector<float> x;
  std::vector<double> y;
};

std::vector<Case> cases() {
  const std::vector<Message> axis_1 = {list_attribute("axes", {1})};
  return {
      {"RMS norm", rms_norm(), {300, -300}, {1, -1}},
      {"layer norm over axis 1",
       dividing(first_layer()
                    .node("ReduceMean", {"p"}, "m", axis_1)
                    .node("Sub", {"p", "m"}, "c")
                    .node("Pow", {"c", "two"}, "s")
                    .node("ReduceMean", {"s"}, "v", axis_1),
                "c"),
       {300, -300},
       {1, -1}},
      {"sum of squares",
       dividing(first_layer()
                    .node("Mul", {"p", "p"}, "s")
                    .node("ReduceSum", {"s"}, "t")
                    .node("Div", {"t", "two"}, "v"),
                "p"),
       {200, -200},
       {1, -1}},
      {"squares that a product adds up",
       dividing(first_layer()
                    .stored("mean", full({2, 1}, 0.5))
                    .node("Mul", {"p", "p"}, "s")
                    .node("MatMul", {"s", "mean"}, "v"),
                "p"),
       {300, -300},
       {1, -1}},
      {"a table of numbers near 1",
       first_layer()
           .stored("table", Tensor({0.9999F, 0.5F}, {2}))
           .stored("row", integers({0}))
           .stored("one", ones({}))
           .node("Gather", {"table", "row"}, "a")
           .node("Sub", {"one", "a"}, "b")
           .node("Div", {"p", "b"}, "y"),
       {1, 1},
       {9998, 9998}},
      {"an outer product by Einsum",
       GraphWriter()
           .input("x", {"1", "2"})
           .stored("slope", full({1}, 0.5))
           .stored("far", full({}, 1000))
           .node("Add", {"x", "far"}, "t")
           .node("Einsum", {"slope", "t"}, "s", {text_attribute("equation", "h,hj->hj")})
           .node("Softmax", {"s"}, "y"),
       {1, 2},
       {0.37754, 0.62246}},
      {"exponentials",
       first_layer()
           .node("Exp", {"p"}, "e")
           .node("ReduceSum", {"e"}, "t")
           .node("Div", {"e", "t"}, "y"),
       {20, 20},
       {0.5, 0.5}},
      {"logarithm of a sigmoid",
       first_layer().node("Sigmoid", {"p"}, "s").node("Log", {"s"}, "y"),
       {-32, -64},
       {-32, -64}},
      {"a product of activations",
       first_layer()
           .node("Transpose", {"p"}, "q")
           .node("MatMul", {"p", "q"}, "s")
           .node("Sqrt", {"s"}, "y"),
       {384, 512},
       {640}},
      {"a bias",
       first_layer()
           .stored("big", full({2, 1}, 256))
           .stored("b", full({1}, -65536 + 512))
           .node("MatMul", {"p", "big"}, "q")
           .node("Add", {"q", "b"}, "y"),
       {128, 128},
       {512}},
      {"Gemm's alpha",
       first_layer()
           .stored("big", full({2, 1}, 256))
           .node("Gemm", {"p", "big"}, "y",
                 {Message().text(1, "alpha").real(2, 0.25).number(20, 1)}),
       {256, 256},
       {32768}},
      {"a mask's number", masking(first_layer().stored("low", full({}, lowest))), {1, 0}, {0, 1}},
      {"a mask's table",
       masking(first_layer().stored("low", full({1, 2}, lowest))),
       {1, 0},
       {0, 1}},
      {"a mask through CastLike",
       masking(first_layer().stored("c", full({}, lowest)).node("CastLike", {"c", "p"}, "low")),
       {1, 0},
       {0, 1}},
      {"an epsilon with an axis",
       first_layer()
           .stored("tiny", full({1}, 1e-12))
           .node("ReduceL2", {"p"}, "n")
           .node("Add", {"n", "tiny"}, "d")
           .node("Div", {"p", "d"}, "y"),
       {0, 0},
       {0, 0}},
      {"a variance",
       first_layer()
           .stored("g", ones({2}))
           .stored("b", zeros({2}))
           .stored("m", zeros({2}))
           .stored("v", Tensor({90000.F, 1.F}, {2}))
           .node("BatchNormalization", {"p", "g", "b", "m", "v"}, "y"),
       {300, 2},
       {1, 2}},
      {"angles",
       GraphWriter()
           .input("x", {"1", "2"})
           .stored("f", Tensor({1.001F, 0.01F}, {2, 1}))
           .node("MatMul", {"x", "f"}, "a")
           .node("Cos", {"a"}, "y"),
       {512, 64},
       {std::cos(512.512 + 0.64)}},
  };
}

TEST(HalfModel, RoundsNothingWithinALayer) {
  for (Case& each : cases()) {
    const OnnxModel loaded = each.graph.output("y").load();
    on_every_target([&](const Target& on) {
      const Tensor x = on.tensor(each.x, {1, 2}), y(each.y, {1, each.y.size()});
      for (const DType dtype : {DType::f16, DType::bf16}) {
        SCOPED_TRACE(each.name + (" in " + to_string(dtype)));
        const OnnxModel model = to(loaded, on.device);
        const Tensor found =
            on.prepare(dtype == DType::f16 ? f16(model) : bf16(model))(x.to(dtype));
        EXPECT_EQ(found.dtype(), dtype);
        EXPECT_TRUE(is_close(found, y, 0.005));
        const Autocast autocast(dtype);
        EXPECT_TRUE(is_close(on.prepare(model)(x), y, 0.005)) << "under an Autocast";
      }
    });
  }
}

TEST(HalfModel, DoesSoInAFileOfHalvesToo) {
  const OnnxModel model = rms_norm(DType::f16).output("y").load();
  on_every_target([&](const Target& on) {
    const Tensor y = on.prepare(to(model, on.device))(f16(on.tensor({300, -300}, {1, 2})));
    EXPECT_EQ(y.dtype(), DType::f16);
    EXPECT_TRUE(holds(y, {1, -1}));
  });
  EXPECT_EQ(f32(model)(ones({1, 2})).dtype(), DType::f32);
}

TEST(HalfModel, TakesInputsOfItsWeightsDtype) {
  const OnnxModel model = GraphWriter()
                              .input("x", {"1", "2"})
                              .stored("w", ones({2, 1}, DType::f16))
                              .node("Cast", {"w"}, "v", {integer_attribute("to", onnx_float)})
                              .node("MatMul", {"x", "v"}, "y")
                              .output("y")
                              .load();
  EXPECT_TRUE(holds(f16(model)(ones({1, 2}, DType::f16)), {2}));
  EXPECT_TRUE(holds(f64(model)(ones({1, 2}, DType::f64)), {2}));
}

TEST(HalfModel, KeepsPositionsExact) {
  const OnnxModel loaded = GraphWriter()
                               .input("x", {"2", "1"}, onnx_int64)
                               .stored("f", ones({1, 1}))
                               .node("Cast", {"x"}, "t", {integer_attribute("to", onnx_float)})
                               .node("MatMul", {"t", "f"}, "a")
                               .node("Cos", {"a"}, "y")
                               .output("y")
                               .load();
  on_every_target([&](const Target& on) {
    const OnnxModel model = to(loaded, on.device);
    const Tensor x = on.tensor<int64_t>({257, 2049}, {2, 1});
    for (const OnnxModel& cast : {f16(model), bf16(model)}) {
      EXPECT_TRUE(holds(on.prepare(cast)(x), {std::cos(257), std::cos(2049)}, 0.004));
    }
    const Autocast autocast(DType::bf16);
    EXPECT_TRUE(holds(on.prepare(model)(x), {std::cos(257), std::cos(2049)}, 0.004));
  });
}

TEST(HalfModel, MultipliesInF32ByAWeightThatDoesNotFit) {
  const OnnxModel model = GraphWriter()
                              .input("x", {"1", "2"})
                              .stored("w", full({2, 1}, 0x1p17))
                              .node("MatMul", {"x", "w"}, "y")
                              .output("y")
                              .load();
  EXPECT_TRUE(holds(f16(model)(full({1, 2}, 0x1p-10, DType::f16)), {256}));
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        first_layer().output("p").load()(ones({1, 2}, DType::f16));
      },
      {"found f16"}));
}

}  // namespace
}  // namespace ferry::testing
