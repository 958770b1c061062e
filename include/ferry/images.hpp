#pragma once

// Picture files, and random changes to the pictures of a dataset.

#include <string>

#include "ferry/dataset.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct ReadImageOptions {
  int64_t channels = 3;  ///< 3 for red, green and blue, or 1 for grey.
  Shape size = {};       ///< Height and width to resize to, after cropping to their proportions.
  /// Gives the colours as they are stored, even where the picture is transparent, unless they are
  /// all one grey.
  bool ignore_alpha = false;
};

/// A JPEG, PNG, WebP, GIF, TIFF, BMP or Netpbm file, whatever its name, turned as its EXIF or XMP
/// data says: f32 [channels, height, width] from 0 to 1. A transparent picture is laid on white, or
/// on black or grey if white would hide its outline.
Tensor read_image(const std::string& path, const ReadImageOptions& options = {});
/// The palette indices or grey levels of a PNG file, as i64 [height, width].
Tensor read_mask(const std::string& path);
/// The bytes of a PNG file that shows [1 or 3, height, width], whose values run from 0 to 1.
std::string encode_png(const Tensor& image);

/// By default nothing changes.
struct Augmentation {
  /// A crop keeps a random part of the area, from this share to all of it, and is resized back.
  double min_area = 1;
  /// Moves the picture by up to this share of its height and width. The edges are repeated.
  double shift = 0;
  bool flip = false;  ///< Mirrors left and right, half of the time.
};

struct AugmentOptions {
  Shape size = {};  ///< The results' height and width; by default each picture's own.
  /// `y` is a mask [height, width] or [channels, height, width]. It gets the same crop and flip as
  /// its picture, and takes the nearest pixel's value, so labels are never blended.
  bool mask = false;
};

/// Changes each `x`, [channels, height, width], anew whenever it is read. Results are f32, on the
/// scale that they had.
Dataset augment(const Dataset& data, const Augmentation& changes,
                const AugmentOptions& options = {});

}  // namespace ferry
FERRY_EXPORT_END
