// An imported model has the parameters and the gradients of the model that it came from.

#include <numeric>

#include "writing.hpp"

namespace ferry::testing {
namespace {

using T = const Tensor&;

Message tensor_attribute(T x) {
  return Message().text(1, "value").part(5, tensor_message("", x)).number(20, 4);
}

GraphWriter& constant(GraphWriter& graph, const std::string& name, T x) {
  return graph.node("Constant", {}, name, {tensor_attribute(x)});
}

Words parameters_of(const OnnxModel& model) {
  Words names;
  const detail::Fields fields(model);
  for (const detail::Field& field : fields.list()) {
    if (field.param != nullptr) names.push_back(field.path);
  }
  return names;
}

TEST(ImportedGradients, ArePyTorchsAtZeros) {
  const std::vector<Message> rows = {list_attribute("axes", {1})};
  const auto start = [] {
    return GraphWriter()
        .input("x", {"2", "2"})
        .stored("zero", zeros({}))
        .stored("half", full({}, 0.5))
        .stored("two", full({}, 2));
  };
  const auto squares = [&] {
    return start().node("Pow", {"x", "two"}, "s").node("ReduceMean", {"s"}, "m", rows);
  };
  const double root_half = std::sqrt(0.5);
  struct {
    const char* name;
    GraphWriter graph;
    std::vector<double> slopes;
  } cases[] = {
      {"norm", start().node("ReduceL2", {"x"}, "y", rows), {0, 0, 0.6, 0.8}},
      {"normalize",
       start()
           .node("ReduceL2", {"x"}, "n", rows)
           .node("Clip", {"n", "half"}, "d")
           .node("Div", {"x", "d"}, "y"),
       {2, 2, 0.032, -0.024}},
      {"a spelled-out norm",
       squares().node("Sqrt", {"m"}, "y"),
       {0, 0, 0.6 * root_half, 0.8 * root_half}},
      {"the same by Pow",
       squares().node("Pow", {"m", "half"}, "y"),
       {0, 0, 0.6 * root_half, 0.8 * root_half}},
      {"std",
       start()
           .node("ReduceMean", {"x"}, "a", rows)
           .node("Sub", {"x", "a"}, "c")
           .node("Mul", {"c", "c"}, "s")
           .node("ReduceMean", {"s"}, "m", rows)
           .node("Sqrt", {"m"}, "y"),
       {0, 0, -0.5, 0.5}},
      {"a distance by a product",
       squares()
           .node("Transpose", {"m"}, "t")
           .node("MatMul", {"t", "m"}, "p")
           .node("Sub", {"p", "p"}, "d")
           .node("Sqrt", {"d"}, "y"),
       {0, 0, 0, 0}},
      {"min of all", start().node("ReduceMin", {"x"}, "y"), {0.5, 0.5, 0, 0}},
      {"atan2",
       start().node("Div", {"two", "x"}, "q").node("Atan", {"q"}, "y"),
       {-0.5, -0.5, -2. / 13, -0.1}},
      {"logsigmoid",
       start()
           .stored("far", full({}, -200))
           .node("Add", {"x", "far"}, "a")
           .node("Sigmoid", {"a"}, "s")
           .node("Log", {"s"}, "y"),
       {1, 1, 1, 1}},
      {"clamp as Max",
       start().part(1, Message()
                           .text(1, "x")
                           .text(1, "zero")
                           .text(2, "y")
                           .text(3, "node_clamp_1")
                           .text(4, "Max")),
       {1, 1, 1, 1}},
      {"a plain root", start().node("Sqrt", {"x"}, "y"), {inf, inf, 0.5 / std::sqrt(3), 0.25}},
      {"clamp", start().node("Clip", {"x", "zero"}, "y"), {1, 1, 1, 1}},
      {"maximum", start().node("Max", {"x", "zero"}, "y"), {0.5, 0.5, 1, 1}},
      {"prelu", start().node("PRelu", {"x", "half"}, "y"), {0.5, 0.5, 1, 1}},
      {"selu", start().node("Selu", {"x"}, "y"), {1.7580993, 1.7580993, 1.050701, 1.050701}},
  };
  for (auto& [name, graph, slopes] : cases) {
    const OnnxModel model = graph.output("y").load();
    on_every_target([&, &name = name, &slopes = slopes](const Target& on) {
      const auto slope = [&](T x) { return gradient([&](T at) { return sum(model(at)); }, x); };
      EXPECT_TRUE(holds(on.prepare(slope)(on.tensor({0, 0, 3, 4}, {2, 2})), slopes, 1e-5)) << name;
    });
  }
}

TEST(ImportedGradients, AreZeroForARowThatIsAllMasked) {
  const OnnxModel loaded = GraphWriter()
                               .input("x", {"2", "2"})
                               .stored("mask", Tensor({-inf, -inf, 0.F, 0.F}, {2, 2}))
                               .stored("zero", zeros({}))
                               .node("Add", {"x", "mask"}, "scores")
                               .node("Softmax", {"scores"}, "p")
                               .node("IsNaN", {"p"}, "is_shut")
                               .node("Where", {"is_shut", "zero", "p"}, "y")
                               .output("y")
                               .load();
  on_every_target([&](const Target& on) {
    const OnnxModel model = to(loaded, on.device);
    const auto first_column = [&](T x) { return sum(select(model(x), 1, 0)); };
    EXPECT_TRUE(holds(
        on.prepare([&](T x) { return gradient(first_column, x); })(on.tensor({0, 0, 0, 0}, {2, 2})),
        {0, 0, 0.25, -0.25}));
  });
}

/// softmax(x w, combined with the table t)
GraphWriter with_table(const std::string& type, const std::vector<float>& table) {
  return GraphWriter()
      .input("x", {"2", "2"})
      .stored("w", Tensor({1.F, 0.F, 0.F, 1.F}, {2, 2}))
      .stored("t", Tensor(table, {2, 2}))
      .node("MatMul", {"x", "w"}, "p")
      .node(type, {"p", "t"}, "s")
      .node("Softmax", {"s"}, "y")
      .output("y");
}

TEST(ImportedAttention, GivesZerosForAQueryWithoutKeys) {
  const OnnxModel loaded = GraphWriter()
                               .input("x", {"2", "2"})
                               .stored("mask", Tensor({-inf, -inf, 0.F, -inf}, {2, 2}))
                               .node("MatMul", {"x", "x"}, "products")
                               .node("Add", {"products", "mask"}, "scores")
                               .node("Softmax", {"scores"}, "weights")
                               .node("MatMul", {"weights", "x"}, "y")
                               .output("y")
                               .load();
  on_every_target([&](const Target& on) {
    const OnnxModel model = to(loaded, on.device);
    const Tensor x = on.tensor({1, 2, 3, 4}, {2, 2});
    const auto total = [&](T at) { return sum(model(at)); };
    EXPECT_TRUE(holds(model(x), {0, 0, 1, 2}));
    EXPECT_TRUE(holds(on.prepare([&](T at) { return gradient(total, at); })(x), {1, 1, 0, 0}));
  });
}

TEST(ImportedParameters, AreNotMasks) {
  for (const float low : {-inf, -3e38F, -1e4F, -100.F}) {
    const OnnxModel model = with_table("Add", {0, low, 0, 0}).load();
    EXPECT_EQ(parameters_of(model), Words{"w"}) << low;
    EXPECT_EQ(paths_of(model), Words({"w", "t"}));
  }
  EXPECT_EQ(parameters_of(with_table("Add", {1, -1e9, 1, 1}).load()), Words{"w"});
  EXPECT_EQ(parameters_of(with_table("Mul", {1, 0, 1, 1}).load()), Words{"w"});
  for (const std::vector<float>& table :
       {std::vector<float>{0, 0, 0, 0}, {0, -1, 0, 0}, {0, -1e4, 0.5, 0}}) {
    EXPECT_EQ(parameters_of(with_table("Add", table).load()), Words({"w", "t"})) << table[1];
  }
  const OnnxModel others = GraphWriter()
                               .input("x", {"2"})
                               .stored("limits", Tensor({0.3F, 0.7F}, {2}))
                               .stored("eps", full({1}, 1e-5))
                               .node("Less", {"x", "limits"}, "is_low")
                               .node("Add", {"x", "eps"}, "shifted")
                               .node("Sqrt", {"shifted"}, "root")
                               .node("Where", {"is_low", "x", "root"}, "y")
                               .output("y")
                               .load();
  EXPECT_EQ(parameters_of(others), Words{});
}

TEST(ImportedParameters, LeaveAMaskAloneInFineTuning) {
  on_every_target([](const Target& on) {
    const OnnxModel model = to(with_table("Add", {0, -inf, 0, 0}).load(), on.device);
    const Optimiser optimiser = setup(AdamW{.eta = 1e-4, .lambda = 0.01}, model);
    const Tensor x = ones({2, 2}).to(on.device);
    on.prepare([&](T at) {
      update(optimiser, model,
             with_gradient([&] { return sum(square(model(at))); }, model).gradients);
    })(x);
    EXPECT_TRUE(holds(model(x), {1, 0, 0.5, 0.5}, 1e-3));
  });
}

TEST(ImportedGradients, FollowTheSizesFromCallToCall) {
  // Each element is multiplied by its position.
  GraphWriter graph;
  constant(constant(graph.input("x", {"n"}), "zero", Tensor(std::vector<int64_t>{0}, {})), "one",
           Tensor(std::vector<int64_t>{1}, {}))
      .node("Size", {"x"}, "count")
      .node("Range", {"zero", "count", "one"}, "positions")
      .node("Cast", {"positions"}, "factors", {integer_attribute("to", onnx_float)})
      .node("Mul", {"x", "factors"}, "y")
      .output("y");
  on_every_target([&](const Target& on) {
    const OnnxModel model = to(graph.load(), on.device);
    const auto slopes =
        on.prepare([&](T x) { return gradient([&](T at) { return sum(model(at)); }, x); });
    for (const int64_t n : {3, 3, 5, 5, 3}) {
      std::vector<double> expected(n);
      std::iota(expected.begin(), expected.end(), 0);
      EXPECT_TRUE(holds(slopes(ones({n}).to(on.device)), expected));
    }
  });
}

TEST(ImportedParameters, MayLieInConstantNodes) {
  GraphWriter graph = GraphWriter().input("x", {"1", "1", "3", "3"});
  constant(graph, "kernel", ones({2, 1, 3, 3}));
  constant(graph, "bias", Tensor({1.F, 2.F}, {2}));
  constant(graph, "shape", integers({1, 2, 1, 1}));
  constant(graph, "three", full({1}, 3));
  graph.node("Conv", {"x", "kernel"}, "a").node("Reshape", {"bias", "shape"}, "b");
  const OnnxModel model =
      graph.node("Add", {"a", "b"}, "c").node("Add", {"c", "three"}, "y").output("y").load();
  EXPECT_EQ(parameters_of(model), Words({"kernel", "bias"}));
  EXPECT_TRUE(holds(model(ones({1, 1, 3, 3})), {13, 14}));
  EXPECT_EQ(f16(model).param("kernel").dtype(), DType::f16);

  // Where the weights are initialisers, a node holds only a literal, unless it is a layer's too.
  GraphWriter mixed = GraphWriter().input("x", {"1", "2"}).stored("w", ones({2, 2}));
  constant(mixed, "mean", Tensor({0.4F, 0.5F}, {2}));
  constant(mixed, "v", ones({2, 2}));
  mixed.node("Sub", {"x", "mean"}, "a")
      .node("MatMul", {"a", "w"}, "b")
      .node("MatMul", {"b", "v"}, "y");
  EXPECT_EQ(parameters_of(mixed.output("y").load()), Words({"w", "v"}));
}

OnnxModel from_pytorch(const GraphWriter& graph) {
  const std::string bytes = graph.file() + Message().text(2, "pytorch").bytes;
  return load_onnx(std::as_bytes(std::span(bytes)));
}

TEST(ImportedParameters, FollowWhatPyTorchsExportersSay) {
  GraphWriter old = GraphWriter()
                        .input("x", {"2"})
                        .stored("logit_scale", full({}, 2.6))
                        .stored("onnx::Mul_7", full({2}, 3))
                        .stored("first.gain", ones({2}));
  constant(old, "/Constant_output_0", full({2}, 0.5));
  old.part(1, Message()
                  .text(1, "onnx::Mul_7")
                  .text(2, "onnx::Mul_9")
                  .text(3, "Identity_1")
                  .text(4, "Identity"));
  old.part(1, Message()
                  .text(1, "first.gain")
                  .text(2, "second.gain")
                  .text(3, "Identity_0")
                  .text(4, "Identity"));
  std::string last = "x";
  for (const char* name : {"logit_scale", "onnx::Mul_7", "onnx::Mul_9", "/Constant_output_0",
                           "first.gain", "second.gain"}) {
    old.node("Mul", {last, name}, last + "'");
    last += "'";
  }
  EXPECT_EQ(parameters_of(from_pytorch(old.output(last))),
            Words({"logit_scale", "onnx::Mul_7", "first.gain", "second.gain"}));

  GraphWriter recent = GraphWriter()
                           .input("x", {"2"})
                           .stored("gain", full({}, 2))
                           .stored("table", Tensor({0.1F, 0.2F}, {2}));
  for (const auto& [name, kind] : {std::pair("gain", "PARAMETER"), std::pair("table", "BUFFER")}) {
    const Message entry =
        Message().text(1, "pkg.torch.export.graph_signature.InputSpec.kind").text(2, kind);
    recent.part(13, Message().text(1, name).part(4, entry));
  }
  for (const auto& [name, sources] :
       {std::pair("exp", "['val_0', 'm.t']"), std::pair("angles", "['m.freq']")}) {
    const Message entry =
        Message().text(1, "pkg.onnxscript.optimizer.folded_from").text(2, sources);
    recent.part(13, Message().text(1, name).part(4, entry));
  }
  const std::string signature =
      "p_m_t: PARAMETER target='m.t'\nb_m_freq: BUFFER target='m.freq'\nx: USER_INPUT";
  recent.part(
      16, Message().text(1, "pkg.torch.export.ExportedProgram.graph_signature").text(2, signature));
  recent.stored("exp", full({}, 3)).stored("angles", Tensor({0.1F, 0.2F}, {2}));
  recent.node("Mul", {"x", "gain"}, "a").node("Sum", {"a", "table", "exp", "angles"}, "y");
  EXPECT_EQ(parameters_of(from_pytorch(recent.output("y"))), Words({"gain", "exp"}));
}

}  // namespace
}  // namespace ferry::testing
