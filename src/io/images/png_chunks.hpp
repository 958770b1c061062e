#pragma once

#include <string>
#include <string_view>

namespace ferry {

/// What a PNG file's chunks say of its orientation, wherever they stand. libpng would reach those
/// that follow the pixels only by decoding them.
class PngChunks {
 public:
  /// Throws if the file is cut short. libpng allocates the length that some chunks claim before it
  /// finds that.
  PngChunks(const std::string& source, std::string_view file);

  int orientation() const;

 private:
  /// The contents of a tEXt, zTXt or iTXt chunk after its keyword.
  struct Text {
    std::string_view type, data;
    std::string unpacked() const;
  };

  std::string_view exif_;
  Text exif_in_hex_, xmp_;
};

}  // namespace ferry
