#include <filesystem>
#include <variant>

#include "training/checks.hpp"

namespace ferry::testing {
namespace {

using In = const Tensor&;

Chain tied_chain() {
  const Dense twice(2, 2, {.activation = tanh});
  return {Conv({2, 2}, 2, 2), BatchNorm(2), flatten, twice, twice};
}

bool is_tied(const Chain& model) {
  return model[3].as<Dense>().weight.is_same_as(model[4].as<Dense>().weight);
}

TEST(Parameters, StayTiedThroughEveryChange) {
  const Chain model = tied_chain();
  const auto [flat, rebuild] = destructure(model);
  EXPECT_EQ(trainables(model).size(), 6);
  EXPECT_EQ(flat.shape(), Shape{18 + 4 + 6});
  std::vector<Chain> changed = {f16(model), bf16(model),      f32(model),
                                f64(model), fmap(abs, model), rebuild(flat)};
  for (const Device& device : devices()) changed.push_back(to(model, device));
  for (Chain& other : changed) {
    load_model(other, model);
    EXPECT_TRUE(is_tied(other));
    EXPECT_FALSE(trainables(other)[0].is_same_as(trainables(model)[0]));
    EXPECT_TRUE(is_close(destructure(cpu(other)).flat, flat, 4e-3));
  }
  EXPECT_TRUE(holds(fmap([](In x) { return x + 1; }, Tied{}).outer, {4}));
}

struct Counting {
  Param weight = Param(ones({1}));
  State calls = State(zeros({}, DType::i64));
  Tensor table = ones({1});
  FERRY_LAYER(weight, calls, table)
};

struct Holders {
  std::map<std::string, Param> by_name = {{"left", Param(ones({1}))}};
  std::map<int, Param> by_number = {{7, Param(ones({2}))}};
  std::pair<Param, std::tuple<int, Param>> nested = {Param(ones({3})), {0, Param(ones({4}))}};
  Param array[2] = {Param(ones({5})), Param(ones({6}))};
  std::filesystem::path note = "passed/over";
  FERRY_LAYER(by_name, by_number, nested, array, note)
};

TEST(Parameters, AreFoundInMapsTuplesAndArrays) {
  Holders model;
  EXPECT_EQ(paths_of(model), (std::vector<std::string>{"by_name.left", "by_number.7", "nested.0",
                                                       "nested.1.1", "array.0", "array.1"}));
  EXPECT_EQ(parameter_count(model), 21);
  EXPECT_FALSE(clone(model).by_name.at("left").is_same_as(model.by_name.at("left")));
  EXPECT_EQ(parameter_count(std::tie(model.array[0], model.array[1])), 11);
}

template <class T>
concept HasParameters = requires(const T& model) {
  parameter_count(model);
};
template <class T>
concept ListsAxesBare = requires(const T& x) {
  sum(x, {0, 1});
};
static_assert(HasParameters<std::vector<Dense>> && !HasParameters<int> &&
              !HasParameters<std::string>);
// FERRY_LAYER refuses these, where it would otherwise pass over them.
static_assert(detail::AnyModel<std::shared_ptr<Dense>> &&
              detail::AnyModel<std::variant<int, Dense>> &&
              detail::AnyModel<std::reference_wrapper<Dense>>);
static_assert(!detail::AnyModel<std::shared_ptr<struct Incomplete>> &&
              !detail::AnyModel<Activation>);
static_assert(!ListsAxesBare<Tensor>, "it would mean axis 0, kept");

TEST(Casts, LeaveIntegersAlone) {
  const Counting half = f16(Counting{});
  EXPECT_EQ(half.weight.dtype(), DType::f16);
  EXPECT_EQ(half.table.dtype(), DType::f16);
  EXPECT_EQ(half.calls.dtype(), DType::i64);
}

TEST(Casts, KeepNormsInF32ForHalves) {
  const Chain model = tied_chain();
  const NamedTensors half = state(bf16(model));
  for (const auto& [name, value] : half) {
    EXPECT_EQ(value.dtype(), name.starts_with("1.") ? DType::f32 : DType::bf16) << name;
  }
  EXPECT_EQ(state(f64(model)).at("1.running_var").dtype(), DType::f64);
}

TEST(Destructure, RebuildsDifferentiably) {
  on_every_target([](const Target& on) {
    const Chain model = to(tied_chain(), on.device);
    const Tensor x = randn({3, 2, 2, 2}).to(on.device);
    const Gradients direct = with_gradient([&] { return sum(model(x)); }, model).gradients;
    Tensors parts;
    for (const Param& param : trainables(model)) parts.push_back(reshape(direct[param], {-1}));

    const Destructured<Chain> whole = destructure(model);
    const auto [output, slopes] = on.prepare([&](In flat) {
      const Tensor before = whole.rebuild(flat)(x);
      return std::pair(before, gradient([&](In v) { return sum(whole.rebuild(v)(x)); }, flat));
    })(whole.flat);
    EXPECT_EQ(output.shape(), Shape({3, 2}));
    EXPECT_TRUE(is_close(slopes, concatenate(parts), 1e-5));
  });
}

TEST(Destructure, GivesSecondDerivativesAndModelsThatTrain) {
  const Destructured<Tied> whole = destructure(Tied{});
  EXPECT_TRUE(
      holds(hessian([&](In w) { return whole.rebuild(w)(full({}, 5)); }, whole.flat), {10}));
  Tied rebuilt;
  gradient([&](In w) { return (rebuilt = whole.rebuild(w))(ones({})); }, ones({1}));
  const auto step = stepper({Device(), true}, rebuilt, setup(Descent{}, rebuilt));
  step();
  step();
  EXPECT_TRUE(holds(rebuilt.outer, {0.64}));
  EXPECT_TRUE(fails_with<ShapeError>([&] { whole.rebuild(ones({2})); }, {"1 parameters", "[2]"}));
}

TEST(State, IsASnapshotThatMustFit) {
  Chain model = tied_chain();
  const NamedTensors before = state(model);
  EXPECT_TRUE(holds(before.at("1.running_var"), {1, 1}));
  load_model(model, fmap(zeros_like, model));
  EXPECT_TRUE(holds(before.at("1.running_var"), {1, 1}));

  NamedTensors wrong = before;
  wrong["4.bias"] = ones({2});
  wrong["0.bias"] = wrong["extra"] = ones({3});
  wrong.erase("1.weight");
  EXPECT_TRUE(fails_with<ShapeError>([&] { load_model(model, wrong); },
                                     {"3.bias and 4.bias are tied", "[3]", "extra", "1.weight"}));
  EXPECT_TRUE(holds(model[1].as<BatchNorm>().running_var, {0, 0}));
  load_model(model, before);
  EXPECT_TRUE(holds(model[1].as<BatchNorm>().running_var, {1, 1}));
}

TEST(Devices, CanBeChosenAndAskedFor) {
  const Device automatic = default_device();
  EXPECT_EQ(supported_gpu_backends(), std::vector<std::string>({"cuda", "vulkan", "opencl"}));
  EXPECT_EQ(get_device(Chain{relu}), cpu_device());
  for (const Device& device : devices()) {
    gpu_backend(device.name());
    EXPECT_EQ(gpu_device(), device);
    EXPECT_EQ(get_device(gpu(Pair{})), device);
    EXPECT_EQ(get_device(setup(Adam{}, gpu(Pair{}))), device);
    for (const Tensor& x : DeviceIterator(device, Tensors{ones({1})})) {
      EXPECT_EQ(get_device(x), device);
    }
    if (device == Device()) continue;
    EXPECT_TRUE(fails_with<DeviceError>([&] { get_device(Pair{Param(gpu(ones({2})))}); },
                                        {"first is on " + device.name(), "second is on cpu"}));
  }
  EXPECT_TRUE(fails_with<DeviceError>([] { gpu_backend("metal"); }, {"metal"}));
  reset_gpu_device();
  EXPECT_EQ(default_device(), automatic);
}

}  // namespace
}  // namespace ferry::testing
