#include <ferry/ferry.h>

#include <thread>

#include "base/dlpack.hpp"
#include "base/format.hpp"
#include "cli/command.hpp"
#include "onnx/writing.hpp"

namespace ferry::testing {
namespace {

using Model = std::unique_ptr<ferry_model, void (*)(ferry_model*)>;

class CApi : public Command {
 protected:
  static Model load(const std::string& path, const Device& device = {}) {
    ferry_model* model = nullptr;
    if (ferry_model_load(path.c_str(), device.name().c_str(), &model) != FERRY_OK) {
      throw std::runtime_error(ferry_error_message());
    }
    return {model, ferry_model_free};
  }

  static Json description(const Model& model) {
    const char* json = "";
    EXPECT_EQ(ferry_model_describe(model.get(), &json), FERRY_OK);
    return Json::parse(json);
  }

  static ferry_status run(const Model& model, const Tensors& inputs, Tensors& outputs) {
    std::vector<DLManagedTensor*> lent, given(ferry_model_output_count(model.get()));
    for (const Tensor& x : inputs) lent.push_back(to_dlpack(x));
    const ferry_status status =
        ferry_model_run(model.get(), lent.data(), lent.size(), given.data(), given.size());
    for (DLManagedTensor* x : lent) x->deleter(x);
    for (DLManagedTensor* y : given) {
      EXPECT_EQ(y != nullptr, status == FERRY_OK);
      if (y != nullptr) outputs.push_back(from_dlpack(y));
    }
    return status;
  }

  static Tensors run(const Model& model, const Tensors& inputs) {
    Tensors outputs;
    if (run(model, inputs, outputs) != FERRY_OK) throw std::runtime_error(ferry_error_message());
    return outputs;
  }

  std::string sum_and_difference() const {
    GraphWriter graph;
    graph.input("a", {"n", "2"}).input("b", {"2"}).output("sum").output("difference");
    graph.node("Add", {"a", "b"}, "sum").node("Sub", {"a", "b"}, "difference");
    return scratch.write("both.onnx", graph.file());
  }
};

void expect_failure(ferry_status found, ferry_status expected, const std::string& message) {
  EXPECT_EQ(found, expected);
  EXPECT_THAT(ferry_error_message(), HasSubstr(message));
}

TEST_F(CApi, TakesInputsAndGivesOutputsByName) {
  const Model model = load(sum_and_difference());
  const std::array lent = {to_dlpack(ones({2})), to_dlpack(full({1, 2}, 5))};
  const auto run_named = [&](const Model& which, std::vector<const char*> inputs,
                             const char* output, Tensor& y) {
    DLManagedTensor* result = nullptr;
    const ferry_status status = ferry_model_run_named(which.get(), inputs.data(), lent.data(),
                                                      inputs.size(), &output, &result, 1);
    if (result != nullptr) y = from_dlpack(result);
    return status;
  };
  Tensor y;
  ASSERT_EQ(run_named(model, {"b", "a"}, "difference", y), FERRY_OK);
  EXPECT_TRUE(holds(y, {4, 4}));
  expect_failure(run_named(model, {"b", "a"}, "product", y), FERRY_SHAPE_ERROR, "sum, difference");
  expect_failure(run_named(model, {"b", "c"}, "sum", y), FERRY_SHAPE_ERROR, "no input c");
  expect_failure(run_named(model, {"b", "b"}, "sum", y), FERRY_SHAPE_ERROR, "twice");
  expect_failure(run_named(model, {"b"}, "sum", y), FERRY_SHAPE_ERROR, "a is missing");

  GraphWriter graph = GraphWriter()
                          .input("a", {"n", "2"})
                          .input("b", {"2"})
                          .stored(tensor_header("b", onnx_float, {2}).real(4, 2).real(4, 2));
  const Model with_default =
      load(scratch.write("d.onnx", graph.node("Mul", {"a", "b"}, "y").output("y").file()));
  EXPECT_EQ(description(with_default)["optional_inputs"][0]["name"], "b");
  EXPECT_TRUE(holds(run(with_default, {ones({1, 2})})[0], {2, 2}));
  ASSERT_EQ(run_named(with_default, {"b", "a"}, "y", y), FERRY_OK);
  EXPECT_TRUE(holds(y, {5, 5}));
  for (DLManagedTensor* x : lent) x->deleter(x);
}

TEST_F(CApi, LoadsWithOptions) {
  const std::string path = sum_and_difference();
  ferry_model* loaded = nullptr;
  const auto load_with = [&](const char* options) {
    return ferry_model_load_with(path.c_str(), options, &loaded);
  };
  ASSERT_EQ(load_with(nullptr), FERRY_OK);
  EXPECT_EQ(ferry_model_output_count(Model(loaded, ferry_model_free).get()), 2);

  ASSERT_EQ(load_with(R"({"device": "cpu", "outputs": ["difference"]})"), FERRY_OK);
  const Tensors outputs = run(Model(loaded, ferry_model_free), {full({1, 2}, 5), ones({2})});
  ASSERT_EQ(outputs.size(), 1);
  EXPECT_TRUE(holds(outputs[0], {4, 4}));

  expect_failure(load_with("{"), FERRY_ERROR, "not valid JSON");
  expect_failure(load_with(R"({"dtpye": "f16"})"), FERRY_ERROR, "device, dtype, outputs");
  expect_failure(load_with(R"({"dtype": "i8"})"), FERRY_ERROR, "f32, f16 or bf16");
  expect_failure(load_with(R"({"outputs": "sum"})"), FERRY_ERROR, "a list of strings for outputs");
  expect_failure(ferry_model_load_with("run.safetensors", R"({"dtype": "f16"})", &loaded),
                 FERRY_ERROR, "dtype of run.safetensors: it is not an ONNX file");
}

TEST_F(CApi, TakesReadOnlyTensorsOfDLPack1AndGivesWriteableOnes) {
  const Model model = load(sum_and_difference());
  const std::array lent = {to_dlpack_versioned(ones({2})), to_dlpack_versioned(full({1, 2}, 5))};
  const char *names[] = {"b", "a"}, *wanted[] = {"difference", "difference"};
  DLManagedTensorVersioned* outputs[2] = {};
  const auto run_versioned = [&] {
    return ferry_model_run_versioned(model.get(), names, lent.data(), 2, wanted, outputs, 2,
                                     nullptr);
  };
  ASSERT_EQ(run_versioned(), FERRY_OK);
  EXPECT_NE(outputs[0]->dl_tensor.data, outputs[1]->dl_tensor.data);
  for (DLManagedTensorVersioned*& y : outputs) {
    EXPECT_EQ(y->flags, 0);
    EXPECT_TRUE(holds(from_dlpack_versioned(std::exchange(y, nullptr)), {4, 4}));
  }
  lent[1]->version.major = 2;
  expect_failure(run_versioned(), FERRY_ERROR, "version 2.0");
  EXPECT_EQ(outputs[0], nullptr);
  for (DLManagedTensorVersioned* x : lent) x->deleter(x);
}

TEST_F(CApi, FeedsACacheBackAndKeepsEachOutputItsOwn) {
  GraphWriter graph =
      GraphWriter().input("past", {"1", "2", "n", "2"}).input("key", {"1", "2", "1", "2"});
  graph.node("Concat", {"past", "key"}, "present", {integer_attribute("axis", 2)});
  const Model model = load(scratch.write("cache.onnx", graph.outputs({"present", "key"}).file()));
  Tensors caches = {zeros({1, 2, 0, 2})};
  for (int step = 1; step <= 4; ++step)
    caches.push_back(run(model, {caches.back(), full({1, 2, 1, 2}, step)})[0]);
  for (int step = 1; step <= 4; ++step)
    EXPECT_TRUE(holds(sum(caches[step]), {2.0 * step * (step + 1)}));
}

TEST_F(CApi, InterruptsTuningWhichTheNextCallTakesUp) {
  const Scratch cache;
  set_cache_folder(cache.folder());
  set_threads(1);
  GraphWriter graph;
  graph.input("x", {"n", "n"}).node("MatMul", {"x", "x"}, "y");
  const Model model = load(scratch.write("square.onnx", graph.output("y").file()));
  const Tensors inputs = {ones({600, 600})};
  const auto has_winner = [&] { return std::filesystem::exists(cache.path("winners")); };
  run(model, inputs);

  // Nothing asks the check until the sizes grow hot.
  std::string refusal;
  const auto check = [](void* message) {
    ferry_model* other = nullptr;
    EXPECT_EQ(ferry_model_load("other.onnx", "cpu", &other), FERRY_ERROR);
    *static_cast<std::string*>(message) = ferry_error_message();
    return 1;
  };
  ferry_set_interrupt_check(check, &refusal);
  ferry_status status = FERRY_OK;
  for (int call = 0; call < 1000 && status == FERRY_OK; ++call) {
    Tensors outputs;
    status = run(model, inputs, outputs);
  }
  ferry_set_interrupt_check(nullptr, nullptr);
  expect_failure(status, FERRY_ERROR, "interrupted");
  EXPECT_THAT(refusal, HasSubstr("compiling or tuning"));
  EXPECT_FALSE(has_winner());

  EXPECT_TRUE(all_of(run(model, inputs)[0] == 600).item<bool>());
  EXPECT_TRUE(has_winner());
  set_threads(0);
  set_cache_folder("");
}

TEST_F(CApi, InterruptsALoopThatNeverEnds) {
  const GraphWriter body =
      GraphWriter().formals({"i", "go", "s"}).node("Neg", {"s"}, "t").outputs({"go", "t"});
  GraphWriter graph = GraphWriter().input("x", {"1"});
  graph.node("Loop", {"", "", "x"}, "y", {body.as_attribute("body")});
  const Model model = load(scratch.write("endless.onnx", graph.output("y").file()));
  Tensors outputs;
  int steps = 0;
  ferry_set_interrupt_check([](void* count) { return ++*static_cast<int*>(count) / 500; }, &steps);
  expect_failure(run(model, {ones({1})}, outputs), FERRY_ERROR, "interrupted");
  ferry_set_interrupt_check(nullptr, nullptr);
  EXPECT_EQ(steps, 500);

  const std::jthread impatient([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(5)))
      ferry_model_interrupt(model.get());
  });
  expect_failure(run(model, {ones({1})}, outputs), FERRY_ERROR, "interrupted");
}

TEST_F(CApi, ListsTheDevicesAndGivesTheDoctorsReport) {
  size_t count = 0;
  const char* text = "";
  ASSERT_EQ(ferry_device_count(&count), FERRY_OK);
  ASSERT_EQ(count, devices().size());
  for (size_t i = 0; i < count; ++i) {
    ASSERT_EQ(ferry_device_name(i, &text), FERRY_OK);
    EXPECT_EQ(text, devices()[i].name());
  }
  expect_failure(ferry_device_name(count, &text), FERRY_DEVICE_ERROR, "no device");
  ASSERT_EQ(ferry_default_device(&text), FERRY_OK);
  EXPECT_EQ(text, default_device().name());

  ASSERT_EQ(ferry_doctor_report_json(&text), FERRY_OK);
  EXPECT_EQ(Json::parse(text)["version"], ferry_version());
  EXPECT_EQ(Json::parse(text)["extensions"]["cuda"]["functional"], functional("cuda"));
  ASSERT_EQ(ferry_doctor_report(&text), FERRY_OK);
  EXPECT_THAT(text, HasSubstr("\nExtensions\n"));
}

TEST_F(CApi, RunsAnOnnxModelOnEachDeviceAndAnswersWhereTheInputIs) {
  const Tensor a = transpose(Tensor({1.f, 2.f, 3.f, 4.f, 5.f, 6.f}, {2, 3})), b({10.f, 20.f}, {2});
  for (const Device& device : devices()) {
    Model model = load(sum_and_difference(), device);
    EXPECT_EQ(ferry_model_input_count(model.get()), 2);
    EXPECT_EQ(description(model)["device"], device.name());
    EXPECT_EQ(description(model)["inputs"][0],
              Json::parse(R"({"name": "a", "dtype": "f32", "shape": ["n", 2]})"));
    const Device near = device.name().starts_with("cuda") ? device : Device();
    EXPECT_EQ(run(model, {a, b})[0].device(), Device());
    const Tensors outputs = run(model, {a.to(near), b});
    model.reset();
    EXPECT_EQ(outputs[1].device(), near);
    EXPECT_TRUE(holds(outputs[0], {11, 24, 12, 25, 13, 26}));
    EXPECT_TRUE(holds(outputs[1], {-9, -16, -8, -15, -7, -14}));
  }
}

TEST_F(CApi, GivesRowMajorOutputsThatShareNothingWithTheInputs) {
  // The shape is an input, so this runs eagerly, where both nodes are views.
  GraphWriter graph;
  graph.input("x", {"4"}).input("shape", {"2"}, onnx_int64).output("y");
  graph.node("Reshape", {"x", "shape"}, "square").node("Transpose", {"square"}, "y");
  const Model model = load(scratch.write("views.onnx", graph.file()));

  float values[] = {1, 2, 3, 4};
  int64_t sizes[] = {2, 2}, four = 4, two = 2;
  const DLManagedTensor x = {{values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &four}};
  const DLManagedTensor shape = {{sizes, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &two}};
  const DLManagedTensor* inputs[] = {&x, &shape};
  DLManagedTensor* y = nullptr;
  ASSERT_EQ(ferry_model_run(model.get(), inputs, 2, &y, 1), FERRY_OK) << ferry_error_message();
  std::ranges::fill(values, 0);
  const auto* found = static_cast<const float*>(y->dl_tensor.data);
  EXPECT_EQ(std::vector(found, found + 4), (std::vector<float>{1, 3, 2, 4}));
  y->deleter(y);
}

TEST_F(CApi, AppliesATrainedFolderAsPredictDoes) {
  ASSERT_EQ(train("--out run").status, 0);
  seed(1);
  const Tensor pixels = floor(256 * rand({5, 8, 8})).to(DType::u8);
  write_npy(scratch.path("x.npy"), pixels);
  const Json expected = json_of("predict run x.npy --device cpu")["predictions"];

  for (const Device& device : {Device(), default_device()}) {
    const Model model = load(scratch.path("run"), device);
    EXPECT_EQ(description(model)["inputs"][0]["shape"], Json::parse(R"(["batch", 1, 8, 8])"));
    const std::vector<std::string> classes = description(model)["classes"];
    for (const Tensor& x :
         {pixels, pixels.to(DType::i64), pixels.to(DType::f32), unsqueeze(pixels, 1) / 255}) {
      const Tensor y = run(model, {x})[0];
      for (int i = 0; i < 5; ++i) {
        EXPECT_EQ(one_cold(y, classes)[i], expected[i]["label"].get<std::string>());
        EXPECT_NEAR(max(select(y, 0, i)).item<double>(), expected[i]["probability"].get<double>(),
                    1e-5);
      }
    }
    Tensors outputs;
    expect_failure(run(model, {zeros({5, 1, 9, 9})}, outputs), FERRY_SHAPE_ERROR, "[1, 8, 8]");
  }
}

TEST_F(CApi, StandardisesATableAndGivesARegressionInItsOwnUnits) {
  std::string table = "when,size,price\n";
  for (int i = 0; i < 60; ++i) {
    table += fmt::format("{},{},{}.5\n", 1'700'000'000 + i, i % 7, 1000 + 30 * i);
  }
  scratch.write("homes.csv", table);
  scratch.write("new.csv", "when,size\n1700000003,5\n1700000050,1\n");
  json_of("train homes.csv --label price --epochs 5 --device cpu --out run");
  const Json expected = json_of("predict run new.csv --device cpu")["predictions"];

  const Tensor rows({1700000003.0, 5.0, 1700000050.0, 1.0}, {2, 2});
  const Model model = load(scratch.path("run/model.safetensors"));
  EXPECT_EQ(description(model)["columns"], Json::parse(R"(["when", "size"])"));
  const Tensor prices = run(model, {rows})[0];
  EXPECT_TRUE(holds(
      prices, {expected[0]["values"][0].get<double>(), expected[1]["values"][0].get<double>()},
      1e-2));
}

TEST_F(CApi, FailuresHaveACodeAndAMessageForTheirOwnThread) {
  ferry_model* none = nullptr;
  const std::string file = sum_and_difference();
  expect_failure(ferry_model_load("absent.onnx", "cpu", &none), FERRY_FILE_ERROR, "absent.onnx");
  expect_failure(ferry_model_load(scratch.folder().c_str(), "cpu", &none), FERRY_FILE_ERROR,
                 "model.safetensors");
  expect_failure(ferry_model_load(file.c_str(), "tpu", &none), FERRY_DEVICE_ERROR, "tpu");
  expect_failure(ferry_model_load(nullptr, "cpu", &none), FERRY_ERROR, "`path` is null");
  expect_failure(ferry_set_threads(-1), FERRY_ERROR, "not -1");
  expect_failure(ferry_set_workspace_limit(-2), FERRY_ERROR, "not -2");
  EXPECT_EQ(none, nullptr);
  ferry_model_free(none);

  const Model model = load(file);
  Tensors outputs;
  expect_failure(run(model, {zeros({3, 2})}, outputs), FERRY_SHAPE_ERROR, "2 input(s)");
  expect_failure(run(model, {zeros({3, 5}), zeros({2})}, outputs), FERRY_SHAPE_ERROR,
                 "a: f32 [n, 2]");

  int64_t sizes[] = {3, 2};
  const DLManagedTensor no_data = {{nullptr, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, sizes}};
  const DLManagedTensor no_shape = {{sizes, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}}};
  const std::pair<const DLManagedTensor*, const char*> faults[] = {
      {nullptr, "is null"}, {&no_shape, "no shape"}, {&no_data, "no data"}};
  for (const auto& [input, message] : faults) {
    const DLManagedTensor* inputs[] = {input, input};
    DLManagedTensor* results[2] = {};
    EXPECT_NE(ferry_model_run(model.get(), inputs, 2, results, 2), FERRY_OK);
    EXPECT_THAT(ferry_error_message(), HasSubstr(message));
  }

  std::thread([] { EXPECT_STREQ(ferry_error_message(), ""); }).join();
}

TEST_F(CApi, ThreadsShareAModel) {
  const Model model = load(sum_and_difference(), default_device());
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 50; ++i) {
        const Tensor y = run(model, {full({1 + t, 2}, t), full({2}, i)})[0];
        EXPECT_TRUE(holds(y, std::vector<double>(2 + 2 * t, t + i)));
      }
    });
  }
}

}  // namespace
}  // namespace ferry::testing
