// An imported model as a layer.

#include "support/plans_made.hpp"
#include "support/scratch.hpp"
#include "writing.hpp"

namespace ferry::testing {
namespace {

OnnxModel fixture(const std::string& name, const OnnxOptions& options = {}) {
  return load_onnx(beside_program("fixtures/exported/" + name + "/model.onnx"), options);
}

/// y = relu(x * w) * half + b
GraphWriter dense() {
  return GraphWriter()
      .input("x", {"N", "2"})
      .stored("fc.weight", Tensor({1.F, 2.F, 3.F, -4.F}, {2, 2}))
      .stored("fc.bias", Tensor({10.F}, {1}))
      .stored("half", full({1}, 0.5))
      .node("MatMul", {"x", "fc.weight"}, "product")
      .node("Relu", {"product"}, "features")
      .node("Mul", {"features", "half"}, "scaled")
      .node("Add", {"scaled", "fc.bias"}, "y")
      .output("y");
}

TEST(Model, BindsOpenSizesOnEachRun) {
  const OnnxModel loaded = GraphWriter()
                               .input("x", {"N", "2", "3"})
                               .stored("shape", integers({0, -1}))
                               .node("Reshape", {"x", "shape"}, "y")
                               .output("y")
                               .load();
  on_every_target([&](const Target& target) {
    const auto model = target.prepare(to(loaded, target.device));
    for (const int64_t n : {1, 5, 0}) {
      const Tensor x = ones({n, 2, 3}).to(target.device);
      if (n > 0) {
        EXPECT_EQ(model(x).shape(), Shape({n, 6}));
      } else {
        EXPECT_TRUE(fails_with<ShapeError>([&] { model(x); }, {"node \"y\" (Reshape, opset 17)"}));
      }
    }
  });
}

TEST(Model, SaysWhatInputItExpected) {
  const OnnxModel model = GraphWriter()
                              .input("ids", {"N", "3"}, onnx_int64)
                              .input("mask", {"N"})
                              .node("Neg", {"ids"}, "y")
                              .output("y")
                              .load();
  const Tensor ids = zeros({2, 3}, DType::i64), mask = ones({2});
  const auto fails = [&](const NamedTensors& inputs, const Words& parts) {
    return fails_with<ShapeError>([&] { model.run_named(inputs); }, parts);
  };
  EXPECT_EQ(model.run_named({{"mask", mask}, {"ids", ids}}).at("y").shape(), ids.shape());
  EXPECT_TRUE(
      fails({{"ids", f32(ones({2, 3}))}, {"mask", mask}}, {"ids: i64 [N, 3], found f32 [2, 3]"}));
  EXPECT_TRUE(
      fails({{"ids", transpose(ids)}, {"mask", mask}}, {"ids: i64 [N, 3], found i64 [3, 2]"}));
  EXPECT_TRUE(fails({{"ids", ids}, {"mask", ones({4})}}, {"mask: f32 [N]", "N is 2 in ids"}));
  EXPECT_TRUE(fails({{"ids", ids}}, {"mask is missing", "mask: f32 [N]"}));
  EXPECT_TRUE(fails({{"idz", ids}, {"mask", mask}}, {"no input idz", "ids: i64 [N, 3]"}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { model(ids); }, {"expected 2", "mask: f32 [N]"}));
}

TEST(Model, TrainsWeightsButNotLiteralsOrStatistics) {
  EXPECT_EQ(paths_of(dense().load()), Words({"fc.weight", "fc.bias"}));

  GraphWriter graph =
      GraphWriter().input("x", {"1", "2", "1"}).stored("scales", Tensor({1.F, 1.F, 2.F}, {3}));
  for (const char* name : {"scale", "shift", "mean", "variance"}) graph.stored(name, ones({2}));
  graph.node("BatchNormalization", {"x", "scale", "shift", "mean", "variance"}, "a");
  const OnnxModel model = graph.node("Resize", {"a", "", "scales"}, "y").output("y").load();
  EXPECT_EQ(paths_of(model), Words({"scale", "shift", "mean", "variance"}));
  EXPECT_EQ(trainables(model).size(), 2);
  EXPECT_TRUE(holds(compile(model)(ones({1, 2, 1})), {1, 1, 1, 1}));
}

TEST(Model, LearnsAndIsSavedLikeAnyLayer) {
  on_every_target(
      [](const Target& target) {
        const OnnxModel model = to(dense().load(), target.device);
        const Optimiser optimiser = setup(Descent{.eta = 1}, model);
        const auto step = target.prepare([&](const Tensor& x) {
          const auto [loss, gradients] = with_gradient([&] { return sum(model(x)); }, model);
          update(optimiser, model, gradients);
          return loss;
        });
        EXPECT_TRUE(holds(step(target.tensor<float>({1, 1}, {1, 2})), {22}));
        EXPECT_TRUE(holds(model.param("fc.weight"), {0.5, 2, 2.5, -4}));
        EXPECT_TRUE(holds(model.param("fc.bias"), {8}));

        const Scratch scratch;
        save(model, scratch.path("tuned.safetensors"));
        OnnxModel again = dense().load();
        load(again, scratch.path("tuned.safetensors"));
        EXPECT_TRUE(holds(Chain{again, relu}(ones({1, 2})), {9.5, 8}));
      },
      OpenCl::run);
}

TEST(Model, HasTheGradientsOfFiniteDifferences) {
  for (const char* name :
       {"recurrent-opset14", "attention-opset14", "attention-dynamo", "unet-dynamo"}) {
    SCOPED_TRACE(name);
    const OnnxModel model = f64(fixture(name));
    const Tensor x =
        f64(read_onnx_tensor(beside_program("fixtures/exported/") + name + "/0/input_0.pb"));
    seed(0);
    const Tensor emphasis = randn(model(x).shape(), DType::f64);
    const auto loss = [&] { return sum(model(x) * emphasis); };
    const Gradients gradients = with_gradient(loss, model).gradients;
    for (const Param& param : trainables(model)) {
      const Tensor start = param, direction = randn(start.shape(), DType::f64);
      const auto at = [&](double step) {
        param.set(start + step * direction);
        return loss().item<double>();
      };
      const double slope = (at(1e-6) - at(-1e-6)) / 2e-6;
      at(0);
      EXPECT_NEAR(sum(gradients[param] * direction).item<double>(), slope,
                  1e-5 * (1 + std::abs(slope)));
    }
  }
}

TEST(Model, RunsInHalfPrecisionAfterACast) {
  for (const char* name : {"attention-opset14", "attention-dynamo", "unet-dynamo"}) {
    SCOPED_TRACE(name);
    const Tensor x =
        read_onnx_tensor(beside_program("fixtures/exported/") + name + "/0/input_0.pb");
    const OnnxModel model = fixture(name);
    const Tensor y = compile(f16(model))(f16(x));
    EXPECT_EQ(y.dtype(), DType::f16);
    EXPECT_TRUE(is_close(y, model(x), 0.01));
  }
}

TEST(Model, KeepsAMasksHugeConstantFiniteInHalfPrecision) {
  const OnnxModel model = GraphWriter()
                              .input("x", {"2"})
                              .stored("w", Tensor({0.F, 1.F}, {2}))
                              .stored("lowest", full({}, -3e38))
                              .node("Mul", {"w", "lowest"}, "mask")
                              .node("Add", {"x", "mask"}, "scores")
                              .node("Softmax", {"scores"}, "y")
                              .output("y")
                              .load();
  EXPECT_TRUE(holds(f16(model)(ones({2}, DType::f16)), {1, 0}));
}

TEST(Model, TakesAnInputInPlaceOfItsDefault) {
  GraphWriter graph = GraphWriter().input("x", {"2"}).input("by", {}).input("w", {"2"});
  graph.input("shape", {"2"}, onnx_int64).stored("by", full({}, 2)).stored("w", zeros({2}));
  graph.stored("shape", integers({1, 2}))
      .node("Mul", {"x", "by"}, "a")
      .node("Add", {"a", "w"}, "b");
  const OnnxModel model = graph.node("Reshape", {"b", "shape"}, "y").output("y").load();
  ASSERT_EQ(model.inputs().size(), 1);
  EXPECT_EQ(model.optional_inputs().size(), 3);
  const Tensor x = Tensor({1.F, 2.F}, {2});
  const auto y = [&](const NamedTensors& inputs) { return model.run_named(inputs).at("y"); };
  const auto compiled = compile(y);
  for (const double by : {3, 4, 3}) {
    EXPECT_TRUE(holds(model(x), {2, 4}));
    EXPECT_TRUE(holds(y({{"x", x}, {"by", full({}, by)}}), {by, 2 * by}));
    EXPECT_TRUE(holds(compiled(NamedTensors{{"x", x}, {"by", full({}, by)}}), {by, 2 * by}));
    EXPECT_TRUE(holds(y({{"x", x}, {"w", full({2}, by)}}), {2 + by, 4 + by}));
    EXPECT_EQ(y({{"x", x}, {"shape", integers({2, 1})}}).shape(), Shape({2, 1}));
    EXPECT_EQ(model(x).shape(), Shape({1, 2}));
  }
  EXPECT_THROW(y({{"x", x}, {"w", ones({3})}}), ShapeError);
}

TEST(Model, InPiecesFollowsItsInputsAndWeightsFromCallToCall) {
  GraphWriter graph = GraphWriter().input("x", {"4"}).input("n", {"1"}, onnx_int64);
  graph.stored("w", ones({4})).stored("zero", integers({0})).node("Add", {"x", "w"}, "a");
  graph.node("Abs", {"n"}, "end")
      .node("Slice", {"a", "zero", "end"}, "y")
      .node("Shape", {"y"}, "size");
  const OnnxModel model = graph.outputs({"y", "size"}).load();
  for (int call = 0; call < 12; ++call) {
    const int n = 1 + call / 2 % 3, weight = call / 3;
    model.param("w").set(full({4}, weight));
    const Tensors y = model.run({full({4}, call), integers({-n})});
    EXPECT_TRUE(holds(y[0], std::vector<double>(n, call + weight)));
    EXPECT_TRUE(holds(y[1], {static_cast<double>(n)}));
  }
}

TEST(Model, CanStopAtAnInnerValue) {
  GraphWriter graph = dense().input("threshold", {});
  graph.node("Frobnicate", {"y", "threshold"}, "boxes").output("boxes");
  EXPECT_THROW(graph.load(), FileError);
  const OnnxModel trunk = graph.load(17, {.outputs = {"features"}});
  EXPECT_EQ(paths_of(trunk), Words({"fc.weight"}));
  EXPECT_TRUE(holds(trunk(ones({1, 2})), {4, 0}));
  EXPECT_TRUE(
      fails_with<FileError>([&] { graph.load(17, {.outputs = {"feature"}}); }, {"\"feature\""}));
}

TEST(Model, RunsOnlyTheBranchThatASizeChooses) {
  const GraphWriter squeezed = GraphWriter().node("Squeeze", {"x", "zero"}, "z").output("z");
  const GraphWriter scaled =
      GraphWriter().stored("w", full({2}, 3)).node("Mul", {"x", "w"}, "z").output("z");
  const OnnxModel loaded =
      GraphWriter()
          .input("x", {"N"})
          .stored("zero", integers({0}))
          .stored("one", integers({1}))
          .node("Shape", {"x"}, "shape")
          .node("Equal", {"shape", "one"}, "is_one")
          .node("If", {"is_one"}, "y",
                {squeezed.as_attribute("then_branch"), scaled.as_attribute("else_branch")})
          .output("y")
          .load();
  EXPECT_TRUE(loaded.can_compile());
  on_every_target([&](const Target& target) {
    const auto model = target.prepare(to(loaded, target.device));
    EXPECT_EQ(model(target.tensor<float>({5}, {1})).shape(), Shape());
    EXPECT_TRUE(holds(model(target.tensor<float>({5, 6}, {2})), {15, 18}));
  });
}

TEST(Model, SaysWhyItCannotBeCompiled) {
  const OnnxModel model = GraphWriter()
                              .input("x", {"4"})
                              .input("shape", {"2"}, onnx_int64)
                              .node("Reshape", {"x", "shape"}, "y")
                              .output("y")
                              .load();
  const Tensor x = ones({4}), shape = integers({2, 2});
  EXPECT_FALSE(model.can_compile());
  EXPECT_EQ(model(x, shape).shape(), Shape({2, 2}));
  EXPECT_TRUE(fails_with([&] { compile(model)(x, shape); }, {"Reshape", "values of an input"}));
  EXPECT_EQ(compile([&](const Tensor& v) { return model(v, shape); })(x).shape(), Shape({2, 2}));
}

TEST(Model, CompilesThePiecesBetweenTheValuesThatItReads) {
  const OnnxModel loaded = GraphWriter()
                               .input("x", {"N"})
                               .stored("w", full({1}, 2))
                               .node("Relu", {"x"}, "positive")
                               .node("NonZero", {"positive"}, "places")
                               .node("Gather", {"x", "places"}, "kept")
                               .node("Mul", {"kept", "w"}, "doubled")
                               .node("Neg", {"doubled"}, "y")
                               .output("y")
                               .load();
  for (const Device& device : devices()) {
    const OnnxModel model = to(loaded, device);
    const auto run = [&](const std::vector<float>& x) {
      return model(Tensor(x, {x.size()}).to(device));
    };
    EXPECT_EQ(plans_made([&] { EXPECT_TRUE(holds(run({1, -1, 3}), {-2, -6})); }).size(), 2);
    EXPECT_EQ(plans_made([&] { EXPECT_TRUE(holds(run({-1, 4, 5}), {-8, -10})); }).size(), 0);
    EXPECT_TRUE(holds(run({1, 2, 3, 0}), {-2, -4, -6}));
    EXPECT_TRUE(holds(run({0, 0}), {}));
  }
}

TEST(Model, IsFollowedInsideACompiledFunction) {
  const auto scaling = [](const char* op, float weight) {
    const GraphWriter start = GraphWriter().input("x", {"N"}).stored("w", full({2}, weight));
    return GraphWriter(start).node(op, {"x", "w"}, "y").output("y").load();
  };
  OnnxModel model = scaling("Mul", 2);
  const auto f = compile([&](const Tensor& x) { return model(model(x) + 1); });
  const Tensor x = ones({2});
  for (int call = 0; call < 3; ++call) EXPECT_TRUE(holds(f(x), {6, 6}));
  model.param("w").set(full({2}, 3));
  EXPECT_TRUE(holds(f(x), {12, 12}));
  model = scaling("Sub", 3);
  EXPECT_TRUE(holds(f(x), {-4, -4}));
}

}  // namespace
}  // namespace ferry::testing
