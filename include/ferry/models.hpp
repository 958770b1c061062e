#pragma once

// Ready networks, which give logits. Those that torchvision has too have its parameter names and
// shapes, so `load` takes its weights.

#include "ferry/chain.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry::models {

struct MlpOptions {
  Shape input = {1, 28, 28};  ///< One sample's shape.
  int64_t classes = 10;
  std::vector<int64_t> hidden = {256, 128};
};

/// Flattens, then a dense layer with relu for each hidden size, and one for the classes.
Chain mlp(const MlpOptions& options = {});

struct ConvnetOptions {
  Shape input = {1, 28, 28};  ///< Channels, height and width.
  int64_t classes = 10;
};

/// Two blocks of 3 x 3 convolution, batch norm, relu6 and 2 x 2 max pooling, with 32 and 64
/// channels; then a dense layer of 128 with relu, and one for the classes.
Chain convnet(const ConvnetOptions& options = {});

/// For images [batch, channels, height, width] of any size.
struct ImageOptions {
  int64_t channels = 3;
  int64_t classes = 1000;
};

/// The last layer is "fc".
Chain resnet18(const ImageOptions& options = {});
/// Version 1.5: a block's stride is in its 3 x 3 convolution.
Chain resnet50(const ImageOptions& options = {});
/// The layers are "features", "avgpool", "flatten" and "classifier", which has a dropout of 0.2.
Chain mobilenetv2(const ImageOptions& options = {});

/// For clips [batch, channels, frames, height, width] of any size.
struct VideoOptions {
  int64_t channels = 3;
  int64_t classes = 400;
};

/// ResNet-18 with 3-D convolutions. The last layer is "fc".
Chain r3d18(const VideoOptions& options = {});

struct VitOptions {
  Shape input = {3, 224, 224};  ///< Channels, height and width; the last two multiples of 16.
  int64_t classes = 1000;
};

/// The base vision transformer, with 16 x 16 patches. The last layer is "heads", which starts as
/// zeros.
Chain vitb16(const VitOptions& options = {});

}  // namespace ferry::models
FERRY_EXPORT_END
