#pragma once

// Ready networks, which give logits.

#include "ferry/chain.hpp"

namespace ferry::models {

struct ConvnetOptions {
  Shape input = {1, 28, 28};  ///< Channels, height and width.
  int64_t classes = 10;
};

/// Two blocks of 3 x 3 convolution, batch norm, relu6 and 2 x 2 max pooling, with 32 and 64
/// channels; then a dense layer of 128 with relu, and one for the classes.
Chain convnet(const ConvnetOptions& options = {});

}  // namespace ferry::models
