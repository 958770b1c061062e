// Fits a rippled surface to noisy measurements of its height.
//
//     regression [STEPS [SEED]]

#include <cstdio>
#include <ferry/ferry.hpp>
#include <string>

using namespace ferry;

constexpr double noise = 0.1;

/// Points [count, 2] in a square, and the measured heights [count, 1].
Batch measure(int64_t count) {
  const Tensor points = 2 * rand({count, 2}) - 1;
  const Tensor heights = sin(4 * select(points, 1, 0)) * cos(3 * select(points, 1, 1));
  return {gpu(points), gpu(unsqueeze(heights + noise * randn({count}), 1))};
}

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 1500;
  seed(argc > 2 ? std::stoi(argv[2]) : 0);
  const Batch known = measure(1000), unseen = measure(1000);

  const Chain model = gpu(
      Chain{Dense(2, 32, {.activation = tanh}), Dense(32, 32, {.activation = tanh}), Dense(32, 1)});
  const Optimiser optimiser = setup(Adam{.eta = 0.03}, model, {.schedule = cosine_decay(steps)});
  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    const auto [loss, grads] = with_gradient([&] { return mse(model(x), y); }, model);
    update(optimiser, model, grads);
  });
  const auto error = [&] { return sqrt(mse(model(unseen.x), unseen.y)).item<double>(); };

  const double before = error();
  for (int i = 0; i < steps; ++i) step(known.x, known.y);
  const double after = error();

  std::printf("RMS error at unseen points: %.3f before, %.3f after; the noise alone gives %.3f\n",
              before, after, noise);
  return after < 1.5 * noise ? 0 : 1;
}
