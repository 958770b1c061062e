#pragma once

// A network sees no alpha, so a transparent picture is laid on a ground that shows it.

#include <cstdint>

namespace ferry {

/// Pixels whose last channel is alpha, which their colours are not multiplied by.
template <class Sample>
struct WithAlpha {
  const Sample* samples;
  int64_t height, width;
  int colours;  ///< 1 or 3.
  bool has_planes;
  float white;  ///< Also the alpha of what is opaque.
};

/// Writes the colours alone, in the same order of axes. The ground is white, unless a quarter of
/// the outline of what is visible is nearly white. Then it is black, or grey if the outline is
/// nearly black in places too.
///
/// With `ignore_alpha` the colours stay as they are stored, unless they are all one grey and only
/// alpha draws anything.
template <class Sample>
void flatten_alpha(const WithAlpha<Sample>& picture, bool ignore_alpha, Sample* result);

/// By the weights of ITU-R BT.601, as in JPEG.
inline float luma(float red, float green, float blue) {
  return 0.299F * red + 0.587F * green + 0.114F * blue;
}

}  // namespace ferry
