// A 3-D U-Net that finds a ball in a volume where the noise is as strong as the ball is bright.
//
//     unet3d [STEPS [SEED]]

#include <cstdio>
#include <ferry/ferry.hpp>
#include <string>

using namespace ferry;

constexpr int64_t side = 16;

/// Volumes [count, 1, side, side, side], and each voxel's class: 1 within the ball, else 0.
Batch scan(int64_t count) {
  Tensor squared_distance = zeros({});
  for (int axis = 1; axis <= 3; ++axis) {
    const Tensor place = swap_axes(reshape(arange(side), {1, 1, 1, side}), 3, axis);
    const Tensor centre = 4 + (side - 8) * rand({count, 1, 1, 1});
    squared_distance += square(place - centre);
  }
  const Tensor radius = 3 + 3 * rand({count, 1, 1, 1});
  const Tensor labels = (squared_distance < square(radius)).to(DType::i64);
  return {gpu(unsqueeze(labels + randn(labels.shape()), 1)), gpu(labels)};
}

Chain block(int64_t in, int64_t out) {
  return {Conv({3, 3, 3}, in, out, {.pad = 1, .bias = false}),
          GroupNorm(out, 2, {.activation = relu})};
}

/// Goes down to half the resolution, `depth` times over, and on the way back up joins what it
/// found there to what it had before.
Chain unet(int64_t in, int64_t width, int depth) {
  if (depth == 0) return block(in, width);
  const Chain below = {MaxPool({2, 2, 2}), unet(width, 2 * width, depth - 1),
                       ConvTranspose({2, 2, 2}, 2 * width, width, {.stride = 2})};
  return {block(in, width), SkipConnection(below, Concatenate{1}), block(2 * width, width)};
}

/// The Dice score of two masks: 0 if they are disjoint, and 1 if they are the same.
double overlap(const Tensor& a, const Tensor& b) {
  return (2 * sum(a * b) / (sum(a) + sum(b))).item<double>();
}

int main(int argc, char** argv) {
  const int steps = argc > 1 ? std::stoi(argv[1]) : 80;
  seed(argc > 2 ? std::stoi(argv[2]) : 0);

  const Chain model = gpu(Chain{unet(1, 8, 2), Conv({1, 1, 1}, 8, 2)});
  const Optimiser optimiser = setup(Adam{.eta = 0.02}, model, {.schedule = cosine_decay(steps)});
  const auto loss = [](const Chain& net, const Tensor& volumes, const Tensor& labels) {
    return logit_cross_entropy(net(volumes), labels, {.axis = 1});
  };
  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    train_step(loss, model, {x, y}, optimiser);
  });

  const Batch unseen = scan(16);
  const auto score = [&] { return overlap(one_cold(model(unseen.x), 1), unseen.y); };
  const double before = score();
  for (int i = 0; i < steps; ++i) {
    const auto [volumes, labels] = scan(2);
    step(volumes, labels);
  }
  const double after = score();

  std::printf(
      "Dice score on unseen volumes: %.3f before, %.3f after; brightness alone gives %.3f\n",
      before, after, overlap(squeeze(unseen.x, 1) > 1, unseen.y));
  return after > 0.8 ? 0 : 1;
}
