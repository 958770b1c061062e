#pragma once

// Picture files, told apart by their contents. `source` names the file in errors.

#include <cstdint>
#include <string>
#include <string_view>

#include "io/bytes.hpp"

namespace ferry {

/// Of the picture once it is upright.
struct PictureSize {
  int64_t height = 0, width = 0;
  int channels = 0;  ///< 1 for grey, or 3.
};

enum class Alpha {
  none,
  present,   ///< It follows each pixel's colour, which is not multiplied by it.
  doubtful,  ///< Likewise, but it may be mere padding.
};

struct Picture : PictureSize {
  int sample_bytes = 1;       ///< 2 for 16 bits.
  Bytes pixels;               ///< [height, width, channels]
  Alpha alpha = Alpha::none;  ///< Only a format's own decoder gives any.
};

struct PictureOptions {
  /// A format that can decode at a fraction of the size may shrink each side by up to this factor.
  double shrink = 1;
  /// Gives palette indices and grey levels as they are stored.
  bool as_labels = false;
  /// As in `flatten_alpha`.
  bool ignore_alpha = false;
};

/// Do a file's first bytes belong to a format that is read here?
bool is_picture(std::string_view start);
/// Reads the header, and checks the file's length against it.
PictureSize inspect_picture(const std::string& source, std::string_view file);
/// Upright and opaque. Of an animation or several pages, the first.
Picture decode_picture(const std::string& source, std::string_view file,
                       const PictureOptions& options = {});
/// The file's contents, unless its start or its size rules out a picture.
Bytes read_picture_file(const std::string& path);

/// The PNG file of a picture of 8 bits.
std::string png_file(const Picture& picture);

}  // namespace ferry
