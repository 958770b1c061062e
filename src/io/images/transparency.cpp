#include "io/images/transparency.hpp"

#include <algorithm>
#include <type_traits>

namespace ferry {
namespace {

template <class Sample>
class Pixels : public WithAlpha<Sample> {
 public:
  using Base = WithAlpha<Sample>;
  using Base::colours, Base::height, Base::width, Base::white;

  explicit Pixels(const Base& picture)
      : Base(picture),
        pixel_step_(picture.has_planes ? 1 : colours + 1),
        channel_step_(picture.has_planes ? count() : 1) {}

  int64_t count() const { return height * width; }
  Sample at(int64_t pixel, int channel) const {
    return this->samples[pixel * pixel_step_ + channel * channel_step_];
  }
  bool is_opaque(int64_t pixel) const { return at(pixel, colours) >= white; }
  float opacity(int64_t pixel) const { return std::clamp(at(pixel, colours) / white, 0.F, 1.F); }
  float lightness(int64_t pixel) const {
    return (colours == 1 ? at(pixel, 0) : luma(at(pixel, 0), at(pixel, 1), at(pixel, 2))) / white;
  }

 private:
  int64_t pixel_step_, channel_step_;
};

template <class Sample>
bool is_all_opaque(const Pixels<Sample>& pixels) {
  for (int64_t i = 0; i < pixels.count(); ++i) {
    if (!pixels.is_opaque(i)) return false;
  }
  return true;
}

template <class Sample>
bool is_drawn_by_alpha_alone(const Pixels<Sample>& pixels) {
  bool alpha_varies = false;
  for (int64_t i = 0; i < pixels.count(); ++i) {
    for (int channel = 0; channel < pixels.colours; ++channel) {
      if (pixels.at(i, channel) != pixels.at(0, 0)) return false;
    }
    alpha_varies |= pixels.at(i, pixels.colours) != pixels.at(0, pixels.colours);
  }
  return alpha_varies;
}

/// From 0 to 1. Only the outline counts, since white within a dark outline shows on any ground.
template <class Sample>
float ground_for(const Pixels<Sample>& pixels) {
  constexpr float nearly = 0.1F;
  const int64_t height = pixels.height, width = pixels.width;
  double outline = 0, light = 0, dark = 0;
  for (int64_t y = 0, i = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x, ++i) {
      const bool is_inside = pixels.is_opaque(i) && (x == 0 || pixels.is_opaque(i - 1)) &&
                             (x == width - 1 || pixels.is_opaque(i + 1)) &&
                             (y == 0 || pixels.is_opaque(i - width)) &&
                             (y == height - 1 || pixels.is_opaque(i + width));
      if (is_inside || pixels.at(i, pixels.colours) == 0) continue;
      const float weight = pixels.opacity(i), lightness = pixels.lightness(i);
      outline += weight;
      if (lightness > 1 - nearly) light += weight;
      if (lightness < nearly) dark += weight;
    }
  }
  if (light <= outline / 4) return 1;
  return dark <= outline / 20 ? 0 : 0.5F;
}

}  // namespace

template <class Sample>
void flatten_alpha(const WithAlpha<Sample>& picture, bool ignore_alpha, Sample* result) {
  const Pixels<Sample> pixels(picture);
  const bool blends = ignore_alpha ? is_drawn_by_alpha_alone(pixels) : !is_all_opaque(pixels);
  const float ground = blends ? ground_for(pixels) * picture.white : 0;
  constexpr float rounding = std::is_integral_v<Sample> ? 0.5F : 0;
  const int64_t count = pixels.count();
  const int64_t pixel_step = picture.has_planes ? 1 : picture.colours;
  const int64_t channel_step = picture.has_planes ? count : 1;
  for (int channel = 0; channel < picture.colours; ++channel) {
    Sample* to = result + channel * channel_step;
    for (int64_t i = 0; i < count; ++i) {
      Sample level = pixels.at(i, channel);
      if (blends && !pixels.is_opaque(i)) {
        level = ground + pixels.opacity(i) * (level - ground) + rounding;
      }
      to[i * pixel_step] = level;
    }
  }
}

template void flatten_alpha(const WithAlpha<uint8_t>&, bool, uint8_t*);
template void flatten_alpha(const WithAlpha<uint16_t>&, bool, uint16_t*);
template void flatten_alpha(const WithAlpha<float>&, bool, float*);

}  // namespace ferry
