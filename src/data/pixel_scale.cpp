#include "data/pixel_scale.hpp"

#include "base/environment.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"

namespace ferry {
namespace {

float largest_of(const Tensor& values) {
  return values.elements() > 0 ? max(values).item<float>() : 0;
}

}  // namespace

bool looks_like_bytes(const Tensor& values) {
  static const Pointwise is_no_byte(
      [](const Tensor& x) { return (x < 0) | (x > UINT8_MAX) | (x != floor(x)); });
  return largest_of(values) > 1 && !max(is_no_byte(values.to(DType::f32))).item<bool>();
}

float white_in(const std::string& source, const Tensor& values,
               const Preprocessing& preprocessing) {
  const bool are_images = preprocessing.kind == InputKind::images;
  if (!are_images && !preprocessing.from_bytes) return 1;
  const bool are_u8 = values.dtype() == DType::u8;
  const bool are_bytes = are_u8 || looks_like_bytes(values);
  if (are_u8 || (are_bytes && preprocessing.from_bytes)) {
    warn_of_scaled_bytes(preprocessing);
    return UINT8_MAX;
  }
  // Resizing an image of 0 to 1 may overshoot a little.
  constexpr float overshot = 2;
  if (are_bytes) {
    core::warn_once(source +
                    " holds whole numbers from 0 to 255, which are left as they are, as the "
                    "training images were. If those ran from 0 to 1, divide these by 255.");
  } else if (preprocessing.from_bytes && largest_of(values) > overshot) {
    core::warn_once(
        source +
        " holds values well above 1 that are not bytes, so they are left as they are, but the "
        "training set was scaled to 0 to 1. If white is 255, divide them by it.");
  }
  return 1;
}

void warn_of_scaled_bytes(const Preprocessing& preprocessing) {
  if (preprocessing.from_bytes) return;
  core::warn_once(
      "pictures and u8 images are scaled to 0 to 1, but the training images were left as they "
      "were. Unless those ran from 0 to 1 too, give these as floats on their scale.");
}

}  // namespace ferry
