#include "base/format.hpp"
#include "ferry/layers.hpp"
#include "ferry/models.hpp"
#include "ferry/normalisation.hpp"
#include "ferry/pooling.hpp"
#include "ferry/views.hpp"

namespace ferry::models {

Chain convnet(const ConvnetOptions& options) {
  constexpr int64_t shrinkage = 4;  // Two poolings halve each side.
  const Shape& input = options.input;
  if (input.rank() != 3 || input[1] < shrinkage || input[2] < shrinkage) {
    throw ShapeError(
        fmt::format("convnet: expected images [channels, height, width] of at least {0} x {0} "
                    "pixels, found {1}.",
                    shrinkage, input));
  }
  const int64_t features = Shape{64, input[1] / shrinkage, input[2] / shrinkage}.elements();

  // Activations are elements of their own so that the names are those of PyTorch's Sequential.
  return Chain{Conv({3, 3}, input[0], 32, {.pad = 1, .bias = false}),
               BatchNorm(32),
               relu6,
               MaxPool({2, 2}),
               Conv({3, 3}, 32, 64, {.pad = 1, .bias = false}),
               BatchNorm(64),
               relu6,
               MaxPool({2, 2}),
               flatten,
               Dense(features, 128),
               relu,
               Dense(128, options.classes)};
}

}  // namespace ferry::models
