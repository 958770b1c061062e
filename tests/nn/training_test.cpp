#include "support/model_checks.hpp"
#include "support/scratch.hpp"

namespace ferry::testing {
namespace {

/// What tests/fixtures/make_convnet.py gave PyTorch, and what it got.
struct PyTorchRun {
  Tensor images = zeros({10, 6, 1, 8, 8}), labels = zeros({10, 6}, DType::i64);
  Tensor losses = zeros({10}), logits = zeros({6, 5});
  FERRY_LAYER(images, labels, losses, logits)
};

Chain small_convnet(const std::string& fixture) {
  Chain model{Conv({3, 3}, 1, 4, {.pad = 1, .bias = false}),
              BatchNorm(4),
              relu6,
              MaxPool({2, 2}),
              Conv({3, 3}, 4, 8, {.pad = 1, .bias = false}),
              BatchNorm(8),
              relu6,
              MaxPool({2, 2}),
              flatten,
              Dense(32, 16),
              relu,
              Dense(16, 5)};
  load(model, beside_program("fixtures/" + fixture));
  return model;
}

auto training_step(const Chain& model, const Optimiser& optimiser) {
  return [=](const Tensor& x, const Tensor& y) {
    auto [loss, grads] = with_gradient([&] { return logit_cross_entropy(model(x), y); }, model);
    update(optimiser, model, grads);
    return loss;
  };
}

void expect_same_tensors(const Chain& found, const Chain& expected, double tolerance) {
  const auto value = [](const detail::Field& field) {
    return field.param != nullptr ? field.param->value() : field.state->value();
  };
  const detail::Fields ours(found), theirs(expected);
  for (size_t i = 0; i < ours.list().size(); ++i) {
    const detail::Field& field = ours.list()[i];
    if (field.mode != nullptr) continue;
    EXPECT_TRUE(holds(value(field), values_of(value(theirs.list()[i])), tolerance)) << field.path;
  }
}

TEST(Training, TenStepsAgreeWithPyTorch) {
  PyTorchRun run;
  load(run, beside_program("fixtures/convnet_run.safetensors"));
  const Dataset data(reshape(run.images, {60, 1, 8, 8}), reshape(run.labels, {60}));
  on_every_target(
      [&](const Target& on) {
        const Chain model = to(small_convnet("convnet_start.safetensors"), on.device);
        const auto step = on.prepare(training_step(model, setup(Adam{.eta = 1e-2}, model)));
        std::vector<double> losses;
        Tensor last_images;
        for (const auto [x, y] : to(DataLoader(data, {.batch_size = 6}), on.device)) {
          losses.push_back(step(x, y).item<double>());
          last_images = x;
        }
        EXPECT_TRUE(holds(run.losses, losses, 1e-5));
        EXPECT_TRUE(holds(on.prepare(model)(last_images), values_of(run.logits), 2e-5));
        expect_same_tensors(model, small_convnet("convnet_end.safetensors"), 2e-5);
      },
      OpenCl::run);
}

TEST(Training, GoesOnWithTheSameBitsAfterARestart) {
  set_deterministic(true);
  seed(3);
  const Dataset data(randn({10, 1, 8, 8}), floor(5 * rand({10})).to(DType::i64));
  on_every_target([&](const Target& on) {
    const auto loader = to(DataLoader(data, {.batch_size = 4, .shuffle = true}), on.device);
    const auto train = [&](const Chain& model, const Optimiser& optimiser, uint64_t epoch) {
      seed(epoch);
      const auto step = on.prepare(training_step(model, optimiser));
      for (const auto [x, y] : loader) step(x, y);
    };
    const Scratch scratch;
    const Chain unbroken = to(small_convnet("convnet_start.safetensors"), on.device);
    const Optimiser optimiser = setup(Adam{}, unbroken);
    train(unbroken, optimiser, 1);
    save(unbroken, scratch.path("model"));
    save(optimiser, scratch.path("optimiser"));
    train(unbroken, optimiser, 2);

    Chain resumed = to(small_convnet("convnet_end.safetensors"), on.device);
    Optimiser resumed_optimiser = setup(Adam{}, resumed);
    load(resumed, scratch.path("model"));
    load(resumed_optimiser, scratch.path("optimiser"));
    train(resumed, resumed_optimiser, 2);
    expect_same_tensors(resumed, unbroken, 0);
  });
  set_deterministic(false);
}

TEST(Convnet, HasPyTorchsNamesAndIsSizedFromItsInput) {
  const Chain model = models::convnet({.input = {3, 9, 14}, .classes = 7});
  EXPECT_EQ(paths_of(model), paths_of(small_convnet("convnet_start.safetensors")));
  EXPECT_EQ(model(zeros({2, 3, 9, 14})).shape(), Shape({2, 7}));
  EXPECT_EQ(models::convnet()[9].as<Dense>().weight.shape(), Shape({128, 3136}));
}

struct Residual {
  Conv conv;
  BatchNorm norm;
  FERRY_LAYER(conv, norm)
  Tensor operator()(const Tensor& x) const { return relu6(x + norm(conv(x))); }
};

Batch first_samples(const Dataset& data, int64_t count) {
  return *DataLoader(data, {.batch_size = count}).begin();
}

// examples/fashion.cpp, on a part of its epoch.
TEST(Training, TheExampleLearns) {
  if (!std::filesystem::exists("/usr/share/datasets/fashion-mnist")) {
    GTEST_SKIP() << "dataset-fashion-mnist is not installed";
  }
  seed(0);
  const auto [train_set, test_set] = fashion_mnist();
  EXPECT_EQ(num_obs(train_set), 60000);
  EXPECT_EQ(num_obs(test_set), 10000);
  const Chain model =
      gpu(Chain{Conv({3, 3}, 1, 32, {.activation = relu6, .pad = 1}), MaxPool({2, 2}),
                Residual{Conv({3, 3}, 32, 32, {.pad = 1, .bias = false}), BatchNorm(32)}, flatten,
                Dense(6272, 10)});
  const auto step = compile(training_step(model, setup(Adam{.eta = 1e-3}, model)));
  const Batch train = first_samples(train_set, 80 * 128);
  for (const auto [x, y] :
       gpu(DataLoader(Dataset(train.x, train.y), {.batch_size = 128, .shuffle = true}))) {
    step(x, y);
  }
  const Batch test = first_samples(test_set, 1000);
  EXPECT_GT(mean(argmax(model(gpu(test.x)), {.axis = 1}) == gpu(test.y)).item<double>(), 0.75);
}

}  // namespace
}  // namespace ferry::testing
