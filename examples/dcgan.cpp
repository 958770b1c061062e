// A deep convolutional GAN that learns to draw Fashion-MNIST's clothes.
//
//     dcgan [STEPS [SEED]]

#include <cstdio>
#include <ferry/ferry.hpp>
#include <string>

using namespace ferry;

constexpr int64_t latent = 16, side = 28, batch_size = 32;

Tensor leaky(const Tensor& x) { return leaky_relu(x, 0.2); }

/// From noise [batch, latent, 1, 1] to images: each deconvolution grows them, to 7, 14 and 28.
Chain make_generator() {
  return {ConvTranspose({7, 7}, latent, 32, {.bias = false}), BatchNorm(32, {.activation = relu}),
          ConvTranspose({4, 4}, 32, 16, {.stride = 2, .pad = 1, .bias = false}),
          BatchNorm(16, {.activation = relu}),
          ConvTranspose({4, 4}, 16, 1, {.activation = sigmoid, .stride = 2, .pad = 1})};
}

/// From images to the logit of their being real.
Chain make_discriminator() {
  return {Conv({4, 4}, 1, 16, {.activation = leaky, .stride = 2, .pad = 1}),
          Conv({4, 4}, 16, 32, {.activation = leaky, .stride = 2, .pad = 1}), flatten,
          Dense(32 * 7 * 7, 1)};
}

Tensor draw_noise(int64_t count) { return gpu(randn({count, latent, 1, 1})); }

/// The sliced Wasserstein distance between two sets of images: how far their sorted projections
/// lie apart, along random directions. It is small only if the sets are alike in variety too.
double distance(const Tensor& a, const Tensor& b) {
  const Tensor directions = randn({side * side, 256}) / side;
  const auto profile = [&](const Tensor& images) {
    return sort(matmul(flatten(cpu(images)), directions), {.axis = 0});
  };
  return mae(profile(a), profile(b)).item<double>();
}

/// Prints the images side by side. A character is two pixels high.
void show(const Tensor& images) {
  const Tensor strip = concatenate(unstack(mean_pool(cpu(images), {2, 1})), -1);
  for (const Tensor& row : unstack(squeeze(strip, 0))) {
    for (const int shade : (row * 9).to_vector<int>()) std::putchar(" .:-=+*#%@"[shade]);
    std::putchar('\n');
  }
}

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 250;
  seed(argc > 2 ? std::stoi(argv[2]) : 0);
  const auto [train_set, test_set] = fashion_mnist();

  const Chain generator = gpu(make_generator()), discriminator = gpu(make_discriminator());
  const Adam rule = {.eta = 2e-3, .beta = {0.5, 0.999}};
  const SetupOptions decay = {.schedule = linear_decay(steps)};
  const Optimiser for_generator = setup(rule, generator, decay);
  const Optimiser for_discriminator = setup(rule, discriminator, decay);

  const auto judged_as = [&](double truth, const Tensor& images) {
    const Tensor logits = discriminator(images);
    return logit_binary_cross_entropy(logits, full_like(logits, truth));
  };
  const auto step = compile([&](const Tensor& real, const Tensor& noise) {
    Tensor fake;
    const auto fool = [&] {
      fake = generator(noise);
      return judged_as(1, fake);
    };
    const auto tell_apart = [&] { return judged_as(1, real) + judged_as(0, fake); };
    update(for_generator, generator, with_gradient(fool, generator).gradients);
    update(for_discriminator, discriminator, with_gradient(tell_apart, discriminator).gradients);
  });

  const Tensor unseen = get_obs(test_set, arange(500).to_vector<int64_t>()).x;
  const double before = distance(generator(draw_noise(500)), unseen);
  for (int i = 0; i < steps; ++i) {
    const Tensor picks = rand({batch_size}, DType::f64) * num_obs(train_set);
    step(gpu(get_obs(train_set, picks.to_vector<int64_t>()).x), draw_noise(batch_size));
  }
  const double after = distance(generator(draw_noise(500)), unseen);
  const double collapsed =
      distance(broadcast_to(mean(unseen, {.axis = 0}), unseen.shape()), unseen);

  show(generator(draw_noise(3)));
  std::printf("Distance from real images: %.3f before, %.3f after; their mean image gives %.3f\n",
              before, after, collapsed);
  return after < 0.8 * collapsed ? 0 : 1;
}
