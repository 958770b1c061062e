#pragma once

#include <string_view>

#include "io/images/picture.hpp"

namespace ferry {

constexpr std::string_view exif_mark("Exif\0\0", 6);

/// EXIF's code for how a picture is stored: that in `exif`, or if it has none, that in `xmp`, or 1.
/// Either may be empty. Codes other than 2 to 8 mean that it is upright.
int orientation_in(std::string_view exif, std::string_view xmp);

bool swaps_axes(int orientation);
Picture turned_upright(const std::string& source, const Picture& stored, int orientation);

}  // namespace ferry
