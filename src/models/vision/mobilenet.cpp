#include "ferry/dropout.hpp"
#include "ferry/models.hpp"
#include "ferry/normalisation.hpp"
#include "ferry/pooling.hpp"
#include "models/vision/parts.hpp"

namespace ferry::models {
namespace {

struct InvertedResidual {
  Chain conv;
  bool adds_input;
  FERRY_LAYER(conv)

  Tensor operator()(const Tensor& x) const { return adds_input ? x + conv(x) : conv(x); }
};

Chain conv_norm_relu6(int64_t taps, int64_t in, int64_t out, int64_t stride = 1,
                      int64_t groups = 1) {
  return {conv_before_norm({taps, taps}, in, out, stride, groups),
          BatchNorm(out, {.activation = relu6})};
}

InvertedResidual inverted_residual(int64_t in, int64_t out, int64_t stride, int64_t expansion) {
  const int64_t wide = in * expansion;
  std::vector<AnyLayer> layers;
  if (expansion > 1) layers.emplace_back(conv_norm_relu6(1, in, wide));
  layers.emplace_back(conv_norm_relu6(3, wide, wide, stride, wide));
  layers.emplace_back(conv_before_norm({1, 1}, wide, out));
  layers.emplace_back(BatchNorm(out));
  return {Chain(layers), stride == 1 && in == out};
}

}  // namespace

Chain mobilenetv2(const ImageOptions& options) {
  constexpr struct {
    int64_t expansion, channels, blocks, stride;
  } stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
  constexpr int64_t last_channels = 1280;

  int64_t in = 32;
  std::vector<AnyLayer> features = {conv_norm_relu6(3, options.channels, in, 2)};
  for (const auto& [expansion, out, blocks, stride] : stages) {
    for (int64_t index = 0; index < blocks; ++index) {
      features.emplace_back(inverted_residual(in, out, index == 0 ? stride : 1, expansion));
      in = out;
    }
  }
  features.emplace_back(conv_norm_relu6(1, in, last_channels));
  return {{"features", Chain(features)},
          {"avgpool", GlobalMeanPool()},
          {"flatten", flatten},
          {"classifier",
           Chain{Dropout(0.2), Dense(last_channels, options.classes, {.init = normal(0.01)})}}};
}

}  // namespace ferry::models
