// ResNet-18, ResNet-50 and the 3-D ResNet-18.

#include <optional>

#include "ferry/models.hpp"
#include "ferry/normalisation.hpp"
#include "ferry/pooling.hpp"
#include "models/vision/parts.hpp"

namespace ferry::models {
namespace {

/// relu(body(x) + shortcut), where the shortcut is x unless the shape changes.
struct ResidualBlock {
  Chain body;
  std::optional<Chain> downsample;

  Tensor operator()(const Tensor& x) const {
    const Tensor y = body(x);
    return relu(y + (downsample ? (*downsample)(x) : x));
  }

  void ferry_fields(detail::Fields& fields, const std::string& path) {
    body.ferry_fields(fields, path);
    fields.add_named(path, "downsample", downsample);
  }
};

struct Design {
  Chain (*body)(int64_t in, int64_t width, int64_t stride);
  int64_t expansion;  ///< A block's output channels over its width.
  Shape point;        ///< The kernel of one tap.
  std::vector<int> blocks;
};

BatchNorm norm_and_relu(int64_t channels) { return BatchNorm(channels, {.activation = relu}); }

Chain basic_body(int64_t in, int64_t width, int64_t stride) {
  return {{"conv1", conv_before_norm({3, 3}, in, width, stride)},
          {"bn1", norm_and_relu(width)},
          {"conv2", conv_before_norm({3, 3}, width, width)},
          {"bn2", BatchNorm(width)}};
}

Chain bottleneck_body(int64_t in, int64_t width, int64_t stride) {
  return {{"conv1", conv_before_norm({1, 1}, in, width)},
          {"bn1", norm_and_relu(width)},
          {"conv2", conv_before_norm({3, 3}, width, width, stride)},
          {"bn2", norm_and_relu(width)},
          {"conv3", conv_before_norm({1, 1}, width, 4 * width)},
          {"bn3", BatchNorm(4 * width)}};
}

Chain video_body(int64_t in, int64_t width, int64_t stride) {
  return {{"conv1", Chain{conv_before_norm({3, 3, 3}, in, width, stride), norm_and_relu(width)}},
          {"conv2", Chain{conv_before_norm({3, 3, 3}, width, width), BatchNorm(width)}}};
}

/// `layers` is the stem, which gives 64 channels.
Chain resnet(std::vector<NamedLayer> layers, const Design& design, int64_t classes,
             const Init& init_fc) {
  int64_t in = 64;
  for (size_t stage = 0; stage < design.blocks.size(); ++stage) {
    const int64_t width = int64_t{64} << stage, out = width * design.expansion;
    std::vector<AnyLayer> blocks;
    for (int index = 0; index < design.blocks[stage]; ++index) {
      const int64_t stride = stage > 0 && index == 0 ? 2 : 1;
      ResidualBlock block = {design.body(in, width, stride)};
      if (in != out) {
        block.downsample = Chain{conv_before_norm(design.point, in, out, stride), BatchNorm(out)};
      }
      blocks.emplace_back(block);
      in = out;
    }
    layers.emplace_back("layer" + std::to_string(stage + 1), Chain(blocks));
  }
  layers.emplace_back("avgpool", GlobalMeanPool());
  layers.emplace_back("flatten", AnyLayer(flatten));
  layers.emplace_back("fc", Dense(in, classes, {.init = init_fc}));
  return Chain(layers);
}

Chain image_resnet(const Design& design, const ImageOptions& options) {
  const Init within_one_over_root_fan_in = [](const Shape& shape) {
    return kaiming_uniform(shape, 1 / std::sqrt(3.0));
  };
  return resnet({{"conv1", conv_before_norm({7, 7}, options.channels, 64, 2)},
                 {"bn1", norm_and_relu(64)},
                 {"maxpool", MaxPool({3, 3}, {.stride = 2, .pad = 1})}},
                design, options.classes, within_one_over_root_fan_in);
}

}  // namespace

Chain resnet18(const ImageOptions& options) {
  return image_resnet({basic_body, 1, {1, 1}, {2, 2, 2, 2}}, options);
}

Chain resnet50(const ImageOptions& options) {
  return image_resnet({bottleneck_body, 4, {1, 1}, {3, 4, 6, 3}}, options);
}

Chain r3d18(const VideoOptions& options) {
  const Chain stem{conv_before_norm({3, 7, 7}, options.channels, 64, {1, 2, 2}), norm_and_relu(64)};
  return resnet({{"stem", stem}}, {video_body, 1, {1, 1, 1}, {2, 2, 2, 2}}, options.classes,
                normal(0.01));
}

}  // namespace ferry::models
