// Loop, Scan, sequences, and a file's own functions.

#include "writing.hpp"

namespace ferry::testing {
namespace {

Tensor count_of(int64_t n) { return Tensor({n}, {}); }

/// s = s * w + i at each step, and each s is stacked. Its trips are an input, or else stored.
GraphWriter recurrence(std::optional<int64_t> trips) {
  GraphWriter body = GraphWriter().formals({"i", "go", "s"});
  body.node("Cast", {"i"}, "real", {integer_attribute("to", onnx_float)});
  body.node("Mul", {"s", "w"}, "scaled").node("Add", {"scaled", "real"}, "next");
  body.node("Identity", {"go"}, "again").outputs({"again", "next", "next"});
  GraphWriter graph = GraphWriter().input("x", {"2"}).stored("w", Tensor({2.F, 0.5F}, {2}));
  trips ? graph.stored("n", count_of(*trips)) : graph.input("n", {}, onnx_int64);
  graph.node_of("", "Loop", {"n", "", "x"}, {"last", "all"}, {body.as_attribute("body")});
  return graph.outputs({"last", "all"});
}

TEST(Loops, GiveTheSameCompiledWholeAndSteppedThrough) {
  const OnnxModel counted = recurrence(3).load(), stepped = recurrence({}).load();
  EXPECT_TRUE(counted.can_compile());
  EXPECT_FALSE(stepped.can_compile());
  for (const Device& device : devices()) {
    const Tensor x = ones({2}).to(device);
    for (const Tensors& y :
         {to(counted, device).run({x}), to(stepped, device).run({x, count_of(3).to(device)})}) {
      EXPECT_TRUE(holds(y[0], {12, 2.625}));
      EXPECT_TRUE(holds(y[1], {2, 0.5, 5, 1.25, 12, 2.625}));
    }
  }
  const Tensors none = stepped.run({ones({2}), count_of(0)});
  EXPECT_TRUE(holds(none[0], {1, 1}));
  EXPECT_EQ(none[1].size(0), 0);
  EXPECT_EQ(values_of(stepped.run({zeros({2}), count_of(70)})[1]),
            values_of(recurrence(70).load().run({zeros({2})})[1]));
}

TEST(Loops, AreTracedOnceWhateverTheirLength) {
  const auto operations = [](int64_t trips) {
    return std::ranges::count(compile(recurrence(trips).load()).graph(ones({2})), '\n');
  };
  EXPECT_EQ(operations(8), operations(8000));
}

TEST(Loops, HaveGradients) {
  const OnnxModel counted = recurrence(3).load(), stepped = recurrence({}).load();
  // The last state is x w^3 + w + 2.
  EXPECT_TRUE(holds(
      with_gradient([&] { return sum(counted(ones({2}))); }, counted).gradients[counted.param("w")],
      {13, 1.75}));
  EXPECT_TRUE(holds(with_gradient([&] { return sum(stepped(ones({2}), count_of(3))); }, stepped)
                        .gradients[stepped.param("w")],
                    {13, 1.75}));
}

TEST(Loops, EndByTheirConditionWithStatesThatGrow) {
  GraphWriter body = GraphWriter().formals({"i", "go", "s"});
  body.node("Concat", {"s", "s"}, "twice", {integer_attribute("axis", 0)});
  body.node("ReduceSum", {"twice"}, "total", {integer_attribute("keepdims", 0)});
  const auto model = [&](const std::string& condition, int64_t trips) {
    GraphWriter graph = GraphWriter().input("x", {"1"}).stored("limit", full({}, 10));
    const Message whole = GraphWriter(body)
                              .node("Less", {"total", "limit"}, "small")
                              .outputs({condition, "twice"})
                              .as_attribute("body");
    return graph.stored("n", count_of(trips))
        .node("Loop", {"n", "", "x"}, "y", {whole})
        .output("y")
        .load();
  };
  const OnnxModel until = model("small", INT64_MAX);
  for (const auto& [x, size] : {std::pair(1, 16), {3, 4}, {1, 16}, {20, 2}})
    EXPECT_EQ(until(full({1}, x)).shape(), Shape({size}));
  EXPECT_EQ(compile(model("go", 3))(ones({1})).shape(), Shape({8}));
}

TEST(Loops, NestAndGatherSequences) {
  GraphWriter inner = GraphWriter().formals({"j", "on", "t"});
  inner.node("Add", {"t", "row"}, "u").outputs({"on", "u"});
  GraphWriter outer =
      GraphWriter().formals({"i", "go", "list"}).node("SequenceAt", {"rows", "i"}, "row");
  outer.node("Loop", {"i", "", "row"}, "multiple", {inner.as_attribute("body")});
  outer.node("SequenceInsert", {"list", "multiple"}, "longer").outputs({"go", "longer"});
  GraphWriter graph = GraphWriter().input("x", {"n", "2"}).node("SequenceEmpty", {}, "none");
  graph.node("SplitToSequence", {"x"}, "rows", {integer_attribute("keepdims", 0)})
      .node("SequenceLength", {"rows"}, "n");
  graph.node("Loop", {"n", "", "none"}, "all", {outer.as_attribute("body")});
  graph.stored("first", count_of(0)).node("SequenceErase", {"all", "first"}, "rest");
  GraphWriter whole = graph;
  graph.node("ConcatFromSequence", {"rest"}, "y",
             {integer_attribute("axis", 1), integer_attribute("new_axis", 1)});
  const OnnxModel model = graph.output("y").load();
  for (const double k : {1, 2, 3}) {
    EXPECT_TRUE(holds(model(reshape(arange(6), {3, 2}).to(DType::f32) * k),
                      {4 * k, 12 * k, 6 * k, 15 * k}));
  }
  EXPECT_TRUE(fails_with<FileError>([&] { whole.node("Relu", {"rest"}, "y").output("y").load(); },
                                    {"Relu of a sequence"}));
}

TEST(Loops, CountWithAListOfOneIfTheBodyDeclaresIt) {
  const GraphWriter body =
      GraphWriter().input("i", {"1"}, onnx_int64).formals({"go"}).outputs({"go", "i"});
  GraphWriter graph = GraphWriter().input("n", {}, onnx_int64);
  graph.node("Loop", {"n", ""}, "y", {body.as_attribute("body")});
  EXPECT_EQ(graph.output("y").load()(count_of(3)).shape(), Shape({3, 1}));
}

TEST(Sequences, DropTheAxisAsPyTorchsUnbindAsks) {
  GraphWriter graph = GraphWriter().input("x", {"3", "4"}).stored("one", count_of(1));
  graph.node("SplitToSequence", {"x", "one"}, "rows", {integer_attribute("keepdims", 0)});
  graph.node("SequenceAt", {"rows", "one"}, "y");
  EXPECT_EQ(graph.output("y").load()(ones({3, 4})).shape(), Shape({4}));
}

TEST(Loops, ScanAlongAnyAxisInEitherDirection) {
  GraphWriter body =
      GraphWriter().formals({"s", "slice"}).node("Add", {"s", "slice"}, "t").outputs({"t", "t"});
  GraphWriter graph = GraphWriter().input("x", {"2", "n"}).stored("zero", zeros({2}));
  graph.node_of(
      "", "Scan", {"zero", "x"}, {"", "y"},
      {body.as_attribute("body"), integer_attribute("num_scan_inputs", 1),
       list_attribute("scan_input_axes", {-1}), list_attribute("scan_input_directions", {1}),
       list_attribute("scan_output_axes", {1}), list_attribute("scan_output_directions", {1})});
  const auto model = compile(graph.output("y").load());
  EXPECT_TRUE(holds(model(reshape(arange(6), {2, 3}).to(DType::f32)), {3, 3, 2, 12, 9, 5}));
  EXPECT_TRUE(holds(model(ones({2, 1})), {1, 1}));
  EXPECT_TRUE(fails_with<FileError>([&] { graph.load(8); }, {"Scan before opset 9"}));
}

TEST(Loops, OfAbsurdLengthsOrShapesAreRefused) {
  GraphWriter inner =
      GraphWriter().formals({"j", "on", "t"}).node("Neg", {"t"}, "u").outputs({"on", "u"});
  GraphWriter outer = GraphWriter().formals({"i", "go", "s"});
  outer.node("Loop", {"n", "", "s"}, "next", {inner.as_attribute("body")}).outputs({"go", "next"});
  GraphWriter graph = GraphWriter().input("x", {"1"}).stored("n", count_of(1000000));
  GraphWriter unfit = graph;
  const OnnxModel model =
      graph.node("Loop", {"n", "", "x"}, "y", {outer.as_attribute("body")}).output("y").load();
  EXPECT_TRUE(fails_with<ShapeError>([&] { model(ones({1})); }, {"at most 1048576 steps"}));
  unfit.node("Loop", {"n", "", "x", "x"}, "y", {inner.as_attribute("body")}).output("y");
  EXPECT_TRUE(fails_with<FileError>([&] { unfit.load(); }, {"do not fit its body's"}));
}

/// From "in" and "more" to "out".
Message function_of(const std::string& name, const std::vector<Message>& nodes) {
  Message function =
      Message().text(1, name).text(10, "own").text(4, "in").text(4, "more").text(5, "out");
  for (const Message& node : nodes) function.part(7, node);
  return function;
}

OnnxModel with_functions(const GraphWriter& graph, const std::vector<Message>& functions) {
  Message model = {graph.file()};
  for (const Message& function : functions) model.part(25, function);
  return load_onnx(std::as_bytes(std::span(model.bytes)));
}

TEST(Functions, TakeTheirCallersAttributesOrTheirOwnDefaults) {
  const auto reference = [](const std::string& name, const std::string& to) {
    return Message().text(1, name).text(21, to).number(20, 1);
  };
  Message leak = function_of(
      "Leak", {node_message("", "LeakyRelu", {"in"}, {"a"}, {reference("alpha", "slope")}),
               node_message("", "Clip", {"a", "more"}, {"out"})});
  leak.part(11, real_attribute("slope", 0.5));
  const Message twice = function_of(
      "Twice", {node_message("own", "Leak", {"in"}, {"a"}, {reference("slope", "first")}),
                node_message("own", "Leak", {"a", "more"}, {"out"})});
  GraphWriter graph = GraphWriter().input("x", {"2"}).stored("low", full({}, -3));
  graph.node_of("own", "Twice", {"x"}, {"a"}, {real_attribute("first", 0.25)})
      .node_of("own", "Twice", {"x", "low"}, {"b"});
  const Tensors y =
      with_functions(graph.outputs({"a", "b"}), {leak, twice}).run({Tensor({-8.F, -16.F}, {2})});
  EXPECT_TRUE(holds(y[0], {-1, -2}));
  EXPECT_TRUE(holds(y[1], {-2, -3}));
}

TEST(Functions, ThatWouldNeverEndAreRefused) {
  const GraphWriter graph =
      GraphWriter().input("x", {"2"}).node_of("own", "F0", {"x"}, {"y"}).output("y");
  const auto calling = [](int number, int next) {
    const std::string callee = "F" + std::to_string(next);
    return function_of("F" + std::to_string(number), {node_message("own", callee, {"in"}, {"a"}),
                                                      node_message("own", callee, {"a"}, {"out"})});
  };
  EXPECT_TRUE(
      fails_with<FileError>([&] { with_functions(graph, {calling(0, 0)}); }, {"calls itself"}));
  std::vector<Message> doubling;
  doubling.reserve(40);
  for (int i = 0; i < 40; ++i) doubling.push_back(calling(i, i + 1));
  EXPECT_TRUE(fails_with<FileError>([&] { with_functions(graph, doubling); }, {"make more than"}));
}

}  // namespace
}  // namespace ferry::testing
