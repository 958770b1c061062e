// clang-format off
#include <ferry/ferry.hpp>
using namespace ferry;

struct Residual {  // a user's layer: one line names its parts, as Flux's @layer does
  Conv conv;
  BatchNorm norm;
  FERRY_LAYER(conv, norm)
  Tensor operator()(const Tensor& x) const { return relu6(x + norm(conv(x))); }
};

int main() {
  seed(0);
  auto [train_set, test_set] = fashion_mnist();  // or fashion_mnist(folder)
  auto model = gpu(Chain{
      Conv({3, 3}, 1, 32, {.activation = relu6, .pad = 1}), MaxPool({2, 2}),
      Residual{Conv({3, 3}, 32, 32, {.pad = 1, .bias = false}), BatchNorm(32)},
      flatten, Dense(6272, 10)});
  auto optimiser = setup(Adam{.eta = 1e-3}, model);

  auto step = compile([&](const Tensor& x, const Tensor& y) {  // without compile(): the same, eagerly
    auto [loss, grads] = with_gradient([&] { return logit_cross_entropy(model(x), y); }, model);
    update(optimiser, model, grads);
    return loss;
  });
  for (auto [x, y] : gpu(DataLoader(train_set, {.batch_size = 128, .shuffle = true}))) step(x, y);
  save(model, "fashion.safetensors");
}
