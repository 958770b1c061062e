// Teaches all ten classes of Fashion-MNIST to a network that PyTorch trained on five of them.
//
//     fine_tune five_garments.onnx [TUNED.safetensors]

#include <cstdio>
#include <ferry/ferry.hpp>

using namespace ferry;

struct Classifier {
  OnnxModel trunk;
  Dense head;
  FERRY_LAYER(trunk, head)
  Tensor operator()(const Tensor& images) const { return head(trunk(images)); }
};

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("Usage: fine_tune five_garments.onnx [TUNED.safetensors]\n", stderr);
    return 2;
  }
  seed(0);
  const auto data = fashion_mnist();
  const auto& [train_set, test_set] = data;
  const auto training = gpu(DataLoader(train_set, {.batch_size = 100, .shuffle = true}));
  const auto testing = gpu(DataLoader(test_set, {.batch_size = 1000}));

  // Stopping at the features leaves the old head behind.
  const Classifier model =
      gpu(Classifier{load_onnx(argv[1], {.outputs = {"features"}}), Dense(32, 10)});
  const Optimiser optimiser = setup(Adam{.eta = 5e-3}, model);
  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    const auto [loss, grads] =
        with_gradient([&] { return logit_cross_entropy(model(x), y); }, model, optimiser);
    update(optimiser, model, grads);
  });
  const auto accuracy_after_an_epoch = [&] {
    for (const auto [x, y] : training) step(x, y);
    double right = 0, all = 0;
    for (const auto [x, y] : testing) {
      right += sum(one_cold(model(x)) == y).item<double>();
      all += y.size(0);
    }
    return right / all;
  };

  // The new head learns first, so that its early gradients do not spoil the imported weights.
  freeze(optimiser, "trunk");
  const double with_head = accuracy_after_an_epoch();
  thaw(optimiser);
  const double with_all = accuracy_after_an_epoch();

  std::printf("Test accuracy: %.3f after training the new head, %.3f after training all\n",
              with_head, with_all);
  if (argc > 2) save(model, argv[2]);
  return with_all > 0.8 && with_all > with_head ? 0 : 1;
}
