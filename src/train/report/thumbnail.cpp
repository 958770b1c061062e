#include "train/report/thumbnail.hpp"

#include <algorithm>

#include "base/base64.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/images.hpp"
#include "ferry/pooling.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"

namespace ferry::runs {
namespace {

constexpr int64_t longest_side = 128;

Tensor displayable(Tensor image) {
  if (image.size(0) != 3) image = mean(image, {.axis = 0, .keep_axes = true});
  const int64_t side = std::max(image.size(1), image.size(2));
  if (side > longest_side) {
    const auto shrunk = [&](int axis) {
      return std::max<int64_t>(1, image.size(axis) * longest_side / side);
    };
    image = squeeze(AdaptiveMeanPool({shrunk(1), shrunk(2)})(unsqueeze(image, 0)), 0);
  }
  const double least = std::min(0.0, min(image).item<double>());
  const double greatest = std::max(1.0, max(image).item<double>());
  return (image - least) / (greatest - least);
}

}  // namespace

std::string thumbnail_url(const Tensor& image) {
  return "data:image/png;base64," + core::to_base64(encode_png(displayable(image)));
}

}  // namespace ferry::runs
