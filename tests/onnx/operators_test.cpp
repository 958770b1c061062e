// What ONNX's suite leaves out.

#include <fmt/format.h>

#include <algorithm>
#include <numbers>

#include "onnx/loading.hpp"
#include "support/scratch.hpp"
#include "writing.hpp"

namespace ferry::testing {
namespace {

/// One node. The first tensor is its input, and the others are stored.
Tensor applied(const std::string& type, const Tensors& inputs,
               const std::vector<Message>& attributes = {}, int opset = 17) {
  GraphWriter graph;
  graph.input("0", Words(inputs[0].rank(), "?"), onnx_type(inputs[0].dtype()));
  Words names = {"0"};
  for (size_t i = 1; i < inputs.size(); ++i)
    graph.stored(names.emplace_back(std::to_string(i)), inputs[i]);
  return to(graph.node(type, names, "y", attributes).output("y").load(opset),
            inputs[0].device())(inputs[0]);
}

TEST(Operators, MeanWhatTheModelsOpsetSays) {
  on_every_target(
      [](const Target& target) {
        const auto softmax_in = [&](int opset) {
          const GraphWriter graph =
              GraphWriter().input("x", {"1", "2", "2"}).node("Softmax", {"x"}, "y").output("y");
          return target.prepare(graph.load(opset))(zeros({1, 2, 2}).to(target.device));
        };
        EXPECT_TRUE(holds(softmax_in(11), {0.25, 0.25, 0.25, 0.25}));
        EXPECT_TRUE(holds(softmax_in(13), {0.5, 0.5, 0.5, 0.5}));
      },
      OpenCl::run);

  const Tensor x = Tensor({1.F, 2.F, 3.F, 4.F}, {2, 2}), b = Tensor({10.F, 20.F}, {2});
  const std::vector<Message> by_rows = {integer_attribute("broadcast", 1),
                                        integer_attribute("axis", 0)};
  EXPECT_TRUE(holds(applied("Add", {x, b}, by_rows, 6), {11, 12, 23, 24}));
  EXPECT_THROW(applied("Add", {x, b}, by_rows, 7), FileError);
  EXPECT_TRUE(holds(applied("ReduceSum", {x}, {list_attribute("axes", {0})}, 12), {4, 6}));
  EXPECT_THROW(applied("ReduceSum", {x}, {list_attribute("axes", {0})}, 13), FileError);
  EXPECT_THROW(applied("ReduceSum", {x, integers({0})}, {}, 12), FileError);
}

TEST(Operators, SumsOfNarrowTypesDoNotWrap) {
  const Tensor mask = Tensor({1, 1, 0, 1}, {4}) == 1, bytes = full({3}, 200, DType::u8);
  EXPECT_TRUE(holds(applied("CumSum", {mask, integers({0})}), {1, 2, 2, 3}));
  EXPECT_TRUE(holds(applied("CumSum", {bytes, integers({0})}), {200, 400, 600}));
  EXPECT_TRUE(holds(applied("ReduceSum", {bytes}), {600}));
  EXPECT_EQ(applied("ReduceMax", {bytes}).dtype(), DType::u8);
  EXPECT_EQ(applied("CumSum", {bytes.to(DType::i32), integers({0})}).dtype(), DType::i32);
}

TEST(Operators, GridsAndColumns) {
  on_every_target([](const Target& target) {
    const Tensor theta = Tensor({2.F, 0.F, 1.F, 10.F, 1.F, 0.F}, {1, 2, 3}).to(target.device);
    const auto grid = [&](int64_t height, int64_t aligns_corners) {
      return applied("AffineGrid", {theta, integers({1, 3, height, 2})},
                     {integer_attribute("align_corners", aligns_corners)}, 20);
    };
    EXPECT_TRUE(holds(grid(2, 0), {0, -5.5, 2, 4.5, 0, -4.5, 2, 5.5}));
    EXPECT_TRUE(holds(grid(2, 1), {-1, -11, 3, 9, -1, -9, 3, 11}));
    EXPECT_TRUE(holds(grid(1, 1), {-1, -10, 3, 10}));

    // Two taps for each of three windows, the first of which starts in the padding.
    const Tensor columns = Tensor({1.F, 2.F, 3.F, 10.F, 20.F, 30.F}, {1, 2, 3}).to(target.device);
    EXPECT_TRUE(holds(applied("Col2Im", {columns, integers({1, 3}), integers({1, 2})},
                              {list_attribute("pads", {0, 1, 0, 0})}, 18),
                      {12, 23, 30}));
  });
  EXPECT_THROW(applied("AffineGrid", {ones({2, 2, 3}), integers({1, 1, 2, 2})}, {}, 20),
               ShapeError);
}

TEST(Operators, AreAsLenientAsOnnxRuntime) {
  const Tensor square = reshape(arange(4).to(DType::f32), {1, 1, 2, 2});
  const auto pooled = [&](const char* type, int64_t stride) {
    return applied(
        type, {square},
        {list_attribute("kernel_shape", {3, 2}), list_attribute("strides", {stride, 2})});
  };
  EXPECT_TRUE(holds(pooled("AveragePool", 3), {1.5}));
  EXPECT_TRUE(holds(pooled("MaxPool", 2), {3}));
  EXPECT_THROW(pooled("MaxPool", 1), ShapeError);

  const Tensor no = zeros({}, DType::boolean);
  EXPECT_TRUE(holds(
      applied("Dropout", {ones({2}), full({}, 0.5), no}, {integer_attribute("seed", 1)}), {1, 1}));
  Message names = Message().text(1, "activations").number(20, 8);
  for (const char* name : {"sigmoid", "tanh", "TANH"}) names.text(9, name);
  EXPECT_TRUE(holds(applied("LSTM", {ones({1, 1, 1}), ones({1, 4, 1}), ones({1, 4, 1})}, {names}),
                    {0.36960635}, 1e-6));
}

TEST(Operators, ShiftBitsOutOfEitherEnd) {
  const auto shifted = [](DType dtype, const std::vector<int64_t>& x, const char* direction) {
    return applied("BitShift", {integers(x).to(dtype), integers({2, 1, 7, 8}).to(dtype)},
                   {text_attribute("direction", direction)});
  };
  EXPECT_TRUE(holds(shifted(DType::u8, {3, 200, 3, 1}, "LEFT"), {12, 144, 128, 0}));
  EXPECT_TRUE(holds(shifted(DType::u8, {12, 200, 255, 255}, "RIGHT"), {3, 100, 1, 0}));
  EXPECT_TRUE(holds(shifted(DType::i8, {-12, -1, 127, -5}, "RIGHT"), {-3, -1, 0, -1}));
}

TEST(Operators, TransformSignalsOfAnyLength) {
  seed(3);
  // One product; two factors; a prime; and a prime times two.
  for (const int64_t n : {1, 20, 400, 131, 262}) {
    SCOPED_TRACE(n);
    const Tensor x = randn({2, n, 2}), exact = x.to(DType::f64), k = arange(n).to(DType::f64);
    const Tensor angles = unsqueeze(k, 1) * k * (2 * std::numbers::pi / n);
    const Tensor a = select(exact, 2, 0), b = select(exact, 2, 1);
    const Tensor wanted = stack({matmul(a, cos(angles)) + matmul(b, sin(angles)),
                                 matmul(b, cos(angles)) - matmul(a, sin(angles))},
                                2);
    const Tensor y = applied("DFT", {x});
    EXPECT_TRUE(is_close(y, wanted, 1e-6));
    EXPECT_TRUE(is_close(applied("DFT", {y}, {integer_attribute("inverse", 1)}), x, 1e-6));
  }
  EXPECT_TRUE(fails_with<ShapeError>(
      [] {
        applied("DFT", {ones({1, 4, 1}), integers({int64_t{1} << 40})});
      },
      {"a length from 1 to"}));
}

TEST(Operators, DrawFromTheirDistributionsAtEveryCall) {
  GraphWriter graph =
      GraphWriter().input("p", {"40000"}).stored("logits", log(Tensor({1.F, 3.F}, {1, 2})));
  graph
      .node("RandomNormalLike", {"p"}, "normal",
            {real_attribute("mean", 2), real_attribute("scale", 3)})
      .node(
          "RandomUniform", {}, "uniform",
          {list_attribute("shape", {40000}), real_attribute("low", -1), real_attribute("high", 5)})
      .node("Bernoulli", {"p"}, "coin")
      .node("Multinomial", {"logits"}, "class", {integer_attribute("sample_size", 40000)});
  const OnnxModel model = graph.outputs({"normal", "uniform", "coin", "class"}).load();
  const Tensor p = full({40000}, 0.2);
  seed(1);
  const Tensors first = model.run({p}), second = model.run({p});
  const std::pair<double, double> moments[] = {{2, 9}, {2, 3}, {0.2, 0.16}, {0.75, 0.1875}};
  for (size_t i = 0; i < first.size(); ++i) {
    const auto [centre, variance] = moments[i];
    EXPECT_NEAR(mean(second[i].to(DType::f32)).item<double>(), centre, 0.02 * std::sqrt(variance));
    EXPECT_NEAR(var(second[i].to(DType::f32)).item<double>(), variance, 0.04 * variance);
    EXPECT_NE(values_of(first[i]), values_of(second[i]));
  }
  seed(1);
  EXPECT_EQ(values_of(model(p)), values_of(first[0]));
}

TEST(Operators, RefuseRegionsOfAbsurdSizes) {
  for (const float side : {1e6F, 1e30F, NAN}) {
    EXPECT_THROW(applied("RoiAlign", {ones({1, 1, 2, 2}), Tensor({0.F, 0.F, side, side}, {1, 4}),
                                      integers({0})}),
                 ShapeError);
  }
}

TEST(Operators, GiveAnExportedAtan2ItsValuesOnTheAxes) {
  GraphWriter graph = GraphWriter().input("y", {"n"}).input("x", {"n"});
  graph.stored("zero", zeros({})).stored("pi", full({}, std::numbers::pi));
  graph.node("Div", {"y", "x"}, "ratio").node("Atan", {"ratio"}, "angle");
  graph.node("Add", {"angle", "pi"}, "second").node("Sub", {"angle", "pi"}, "third");
  graph.node("Greater", {"y", "zero"}, "up").node("Where", {"up", "second", "third"}, "turned");
  graph.node("Less", {"x", "zero"}, "left").node("Where", {"left", "turned", "angle"}, "phase");
  std::vector<float> ys, xs;
  std::vector<double> expected;
  for (const float y : {-2.F, -0.F, 0.F, 3.F}) {
    for (const float x : {-1.F, 0.F, 1.F}) {
      ys.push_back(y);
      xs.push_back(x);
      expected.push_back(std::atan2(y, x));
    }
  }
  EXPECT_TRUE(
      holds(graph.output("phase").load()(Tensor(ys, {12}), Tensor(xs, {12})), expected, 1e-6));
}

TEST(Operators, ScatterAlikeWhetherIndicesAreExpandedOrStored) {
  const Tensor x = randn({2, 400, 3, 2}), updates = randn({2, 4, 3, 2});
  const Tensor few(std::vector<int64_t>{399, 0, -1, 256, 255, 7, 7, 1}, {2, 4, 1, 1});
  for (const char* reduction : {"none", "add", "max"}) {
    GraphWriter graph = GraphWriter().input("x", {"2", "400", "3", "2"});
    graph.stored("updates", updates).stored("few", few);
    graph.stored("shape", Tensor(std::vector<int64_t>{2, 4, 3, 2}, {4}));
    graph.stored("all", Tensor(broadcast_to(few, {2, 4, 3, 2}).to_vector<int64_t>(), {2, 4, 3, 2}));
    graph.node("Expand", {"few", "shape"}, "expanded");
    for (const std::string indices : {"expanded", "all"}) {
      graph.node("ScatterElements", {"x", indices, "updates"}, "by " + indices,
                 {integer_attribute("axis", 1), text_attribute("reduction", reduction)});
      graph.output("by " + indices);
    }
    const std::vector<Tensor> both = graph.load().run({x});
    EXPECT_EQ(both[0].to_vector<float>(), both[1].to_vector<float>()) << reduction;
    EXPECT_NE(both[0].to_vector<float>(), x.to_vector<float>()) << reduction;
  }
}

TEST(Operators, DivideIntegersExactly) {
  const std::vector<int64_t> edges = {
      1,        2, 3, 7, 1000003, (int64_t{1} << 53) + 1, (int64_t{1} << 62) + 12345, INT64_MAX - 1,
      INT64_MAX};
  std::vector<int64_t> a, b, quotients, remainders;
  for (const int64_t top : edges) {
    for (const int64_t bottom : edges) {
      for (const int signs : {0, 1, 2, 3}) {
        a.push_back(signs % 2 == 0 ? top : -top);
        b.push_back(signs / 2 == 0 ? bottom : -bottom);
        quotients.push_back(a.back() / b.back());
        remainders.push_back(a.back() % b.back());
      }
    }
  }
  for (const Device& device : devices()) {
    if (!has_f64(device)) continue;
    const Tensors operands = {integers(a).to(device), integers(b)};
    EXPECT_EQ(applied("Div", operands).to_vector<int64_t>(), quotients) << device.name();
    EXPECT_EQ(applied("Mod", operands, {integer_attribute("fmod", 1)}).to_vector<int64_t>(),
              remainders);
  }
  EXPECT_EQ(
      applied("Pow", {integers({3, -1, 2, 7}), integers({39, 101, -1, 0})}).to_vector<int64_t>(),
      std::vector<int64_t>({4052555153018976267, -1, 0, 1}));
}

TEST(Operators, MatchTheCLibraryOverTheWholeRange) {
  const std::pair<const char*, double (*)(double)> functions[] = {
      {"Asin", std::asin},   {"Acos", std::acos},   {"Atan", std::atan},
      {"Sinh", std::sinh},   {"Cosh", std::cosh},   {"Asinh", std::asinh},
      {"Acosh", std::acosh}, {"Atanh", std::atanh}, {"Round", std::nearbyint}};
  std::vector<float> values = {nan};
  for (const float size :
       {0.F, 1e-30F, 1e-4F, 0.3F, 0.5F, 0.9999F, 1.F, 1.0001F, 2.5F, 89.F, 8388609.F, 3e38F, inf}) {
    values.insert(values.end(), {size, -size});
  }
  const Tensor x(values, {values.size()});
  const auto expect_all = [&](const Tensor& y, const std::function<double(double)>& f) {
    for (size_t i = 0; i < values.size(); ++i) {
      const double wanted = static_cast<float>(f(values[i]));
      const double tolerance = std::isfinite(wanted) ? 1e-6 * std::abs(wanted) : 0;
      EXPECT_TRUE(holds(select(y, 0, i), {wanted}, tolerance)) << "at " << values[i];
    }
  };
  for (const auto& [name, f] : functions) {
    SCOPED_TRACE(name);
    expect_all(applied(name, {x}), f);
  }
  expect_all(applied("Mod", {x, full({}, 0.7F)}, {integer_attribute("fmod", 1)}),
             [](double value) { return std::fmod(value, 0.7F); });
}

TEST(Operators, ResizeToTheNearestByScalesThatF32CannotHold) {
  const Tensor x = arange(10).to(DType::f32);
  const auto resized = [&](float scale, const char* transformation, const char* rounding) {
    return applied("Resize", {x, zeros({0}), full({1}, scale)},
                   {text_attribute("coordinate_transformation_mode", transformation),
                    text_attribute("nearest_mode", rounding)},
                   19);
  };
  const std::vector<double> by_a_fifth = {0, 0, 1, 2, 3, 4, 5, 5, 6, 7, 8, 9};
  EXPECT_TRUE(holds(applied("Upsample", {x, full({1}, 1.2F)}, {}, 9), by_a_fifth));
  EXPECT_TRUE(holds(resized(1.2F, "asymmetric", "floor"), by_a_fifth));
  EXPECT_TRUE(holds(resized(0.6F, "asymmetric", "floor"), {0, 1, 3, 5, 6, 8}));
  EXPECT_TRUE(holds(resized(0.3F, "half_pixel", "round_prefer_ceil"), {1, 5, 8}));
  EXPECT_TRUE(holds(resized(0.3F, "half_pixel_symmetric", "round_prefer_floor"), {1, 4, 8}));
}

TEST(Operators, TakeExactRemaindersOfF64) {
  const auto remainder = [](double a, double b) {
    return applied("Mod", {full({1}, a, DType::f64), full({1}, b, DType::f64)},
                   {integer_attribute("fmod", 1)});
  };
  const std::pair<double, double> cases[] = {
      {5.5, 0.1}, {-6, 0.1}, {1e18, -0.7}, {1e80, 3.3},        {1e308, 7e301}, {1e-300, 7e-320},
      {2, inf},   {2, 0},    {1e200, 7},   {-1.7e308, 3e-320}, {inf, 2}};
  for (const auto& [a, b] : cases) EXPECT_TRUE(holds(remainder(a, b), {std::fmod(a, b)}, 0)) << a;
}

TEST(Operators, SpreadAMaskOfOneColumnOverTheKeysOnlyInOpset23) {
  const Tensors inputs = {zeros({1, 1, 1, 1}), zeros({1, 1, 2, 1}),
                          Tensor({2.F, 4.F}, {1, 1, 2, 1}), zeros({1, 1})};
  EXPECT_TRUE(holds(applied("Attention", inputs, {}, 23), {3}));
  EXPECT_TRUE(holds(applied("Attention", inputs, {}, 24), {2}));
}

TEST(Operators, TakeInputsThatAreSmallerThanUsual) {
  const Tensor x({1.F, 2.F, 3.F}, {3});
  const auto padded = [](const Tensor& of, const char* mode) {
    return applied("Pad", {of, integers({4, 3})}, {text_attribute("mode", mode)}, 19);
  };
  EXPECT_TRUE(holds(padded(x, "reflect"), {1, 2, 3, 2, 1, 2, 3, 2, 1, 2}));
  EXPECT_TRUE(holds(padded(x, "wrap"), {3, 1, 2, 3, 1, 2, 3, 1, 2, 3}));
  EXPECT_TRUE(holds(padded(ones({1}), "reflect"), std::vector(8, 1.0)));
  EXPECT_THROW(padded(ones({0}), "wrap"), ShapeError);

  const Tensor y =
      applied("BatchNormalization", {x, full({1}, 6), ones({1}), full({1}, 2), full({1}, 4)});
  EXPECT_EQ(y.shape(), x.shape());
  EXPECT_TRUE(holds(y, {-2, 1, 4}, 1e-5));
  EXPECT_EQ(applied("Hardmax", {ones({2, 0})}).shape(), Shape({2, 0}));
}

TEST(Operators, NeverTakeAnIndexOutOfRangeForAnother) {
  const Tensor x = ones({2, 3}), beyond = Tensor(std::vector<int64_t>{0, 4}, {1, 2});
  EXPECT_TRUE(fails_with<ShapeError>([&] { applied("GatherND", {x, beyond}); }, {"out of range"}));
  EXPECT_TRUE(fails_with<ShapeError>(
      [&] {
        applied("ScatterND", {x, beyond, ones({1})});
      },
      {"out of range"}));
}

/// The types of the nodes that are left, each once.
std::set<std::string> node_types(const onnx::Source& source) {
  std::set<std::string> types;
  for (const onnx::Node& node : onnx::load_graph(source, {}).nodes) types.insert(node.type);
  return types;
}

TEST(Patterns, AreFoundInWhatPyTorchExports) {
  for (const std::string name : {"attention-opset14", "attention-dynamo"}) {
    const std::set<std::string> types =
        node_types(onnx::Source(beside_program("fixtures/exported/" + name + "/model.onnx")));
    for (const char* found : {"LayerNormalization", "Gelu"}) {
      EXPECT_TRUE(types.contains(found)) << found << " in " << name;
    }
    for (const char* gone : {"ReduceMean", "Erf", "Tanh"}) {
      EXPECT_FALSE(types.contains(gone)) << gone << " in " << name;
    }
  }
}

TEST(Patterns, LeaveALookAlikeAlone) {
  const auto normalising = [](int64_t sum_axis) {
    return GraphWriter()
        .input("x", {"2", "2"})
        .node("ReduceMax", {"x"}, "top", {list_attribute("axes", {1})})
        .node("Sub", {"x", "top"}, "shifted")
        .node("Exp", {"shifted"}, "weights")
        .node("ReduceSum", {"weights"}, "total", {list_attribute("axes", {sum_axis})})
        .node("Div", {"weights", "total"}, "y")
        .output("y");
  };
  const std::string bytes = normalising(1).file(11);
  EXPECT_EQ(node_types(onnx::Source(std::as_bytes(std::span(bytes)))),
            std::set<std::string>{"Softmax"});
  const Tensor x = log(Tensor({1.F, 3.F, 1.F, 3.F}, {2, 2}));
  EXPECT_TRUE(holds(normalising(1).load(11)(x), {0.25, 0.75, 0.25, 0.75}));
  EXPECT_TRUE(holds(normalising(0).load(11)(x), {0.5, 0.5, 0.5, 0.5}));
}

TEST(Patterns, TakeMasksThatAreMultipliedInForChoices) {
  const Tensor x({0.F, 1.F, 1.F, 1.F}, {2, 2}), lowest({0.F, -1e9F, 0.F, 0.F}, {2, 2});
  for (const float last : {1.F, 2.F}) {
    const Tensor mask({1.F, 0.F, 1.F, last}, {2, 2});
    GraphWriter graph;
    graph.input("x", {"2", "2"});
    for (const auto& [name, value] :
         {std::pair("mask", mask), {"lowest", lowest}, {"zeros", zeros({2, 2})}}) {
      graph.node("Constant", {}, name,
                 {Message().text(1, "value").part(5, tensor_message("", value)).number(20, 4)});
    }
    const OnnxModel model = graph.node("MatMul", {"x", "x"}, "products")
                                .node("Mul", {"mask", "products"}, "masked")
                                .node("Add", {"masked", "lowest"}, "scores")
                                .node("Softmax", {"scores"}, "weights")
                                .node("Mul", {"mask", "weights"}, "kept")
                                .node("Add", {"kept", "zeros"}, "all")
                                .node("MatMul", {"all", "x"}, "y")
                                .output("y")
                                .load();
    EXPECT_TRUE(is_close(model(x), matmul(mask * softmax(mask * matmul(x, x) + lowest), x), 1e-6));
    EXPECT_EQ(compile(model).graph(x).find("attention") != std::string::npos, last == 1);
  }
}

TEST(Patterns, ComputeAttentionOfOtherShapesNodeByNode) {
  seed(0);
  const Tensor q = randn({3, 4}), keys = randn({2, 4, 5}), v = randn({5, 2}),
               scales = rand({5}) + 1;
  const OnnxModel model = GraphWriter()
                              .input("q", {"3", "4"})
                              .input("keys", {"2", "4", "5"})
                              .stored("v", v)
                              .stored("divisor", full({}, 3))
                              .stored("bias", scales)
                              .node("MatMul", {"q", "keys"}, "a")
                              .node("Div", {"a", "divisor"}, "b")
                              .node("Add", {"bias", "b"}, "c")
                              .node("Softmax", {"c"}, "d")
                              .node("MatMul", {"d", "v"}, "y")
                              .output("y")
                              .load();
  EXPECT_TRUE(is_close(model(q, keys), matmul(softmax(matmul(q, keys) / 3 + scales), v), 1e-6));
}

TEST(Manual, ListsTheOperatorsOfTheTable) {
  const std::string page = contents_of(beside_program("fixtures/onnx.md"));
  const auto list_from = [&](const char* first) {
    std::string listed = page.substr(page.find(first) + 1);
    listed.resize(listed.find('.'));
    std::replace(listed.begin(), listed.end(), '\n', ' ');
    return listed;
  };
  Words standard, microsoft;
  for (const onnx::Operator& row : onnx::operators()) {
    (row.name.starts_with("com.microsoft.") ? microsoft : standard)
        .emplace_back(row.name.substr(row.name.rfind('.') + 1));
  }
  EXPECT_EQ(list_from("\nAbs,"), fmt::format("{}", fmt::join(standard, ", ")));
  EXPECT_EQ(list_from("\nAttention, BiasAdd"), fmt::format("{}", fmt::join(microsoft, ", ")));
  EXPECT_NE(page.find(fmt::format("opsets 6 to {}", onnx::newest_opset)), std::string::npos);
}

}  // namespace
}  // namespace ferry::testing
