#include "thumbnail.hpp"

#include <algorithm>

#include "ferry/elementwise.hpp"
#include "ferry/images.hpp"
#include "ferry/pooling.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"

namespace ferry::cli {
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

std::string base64(const std::string& bytes) {
  constexpr char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) group |= static_cast<uint8_t>(bytes[at + i]) << (16 - 8 * i);
    for (size_t i = 0; i < 4; ++i) text += i <= count ? digits[(group >> (18 - 6 * i)) & 63] : '=';
  }
  return text;
}

}  // namespace

std::string thumbnail_url(const Tensor& image) {
  return "data:image/png;base64," + base64(encode_png(displayable(image)));
}

}  // namespace ferry::cli
