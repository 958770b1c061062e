#pragma once

// What each format supplies. Errors from libjpeg and libpng are thrown through their C frames,
// which have unwind tables on every Linux that ferry runs on.

#include <memory>

#include "ferry/error.hpp"
#include "formats/picture.hpp"

namespace ferry {

/// Making one reads the header. Sizes and pixels are as they are stored, before any turning.
class PictureDecoder {
 public:
  PictureDecoder() = default;
  PictureDecoder(const PictureDecoder&) = delete;
  PictureDecoder& operator=(const PictureDecoder&) = delete;
  virtual ~PictureDecoder() = default;

  virtual PictureSize size() const = 0;
  /// No file that holds so many pixels is shorter.
  virtual int64_t least_file_bytes() const = 0;
  /// From its TIFF header on; empty if there is none.
  virtual std::string_view exif() const { return {}; }
  virtual Picture decode(const DecodeOptions& options) = 0;
};

std::unique_ptr<PictureDecoder> jpeg_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> png_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> bmp_decoder(const std::string& source, std::string_view file);

constexpr std::string_view png_mark = "\x89PNG\r\n\x1a\n";
constexpr std::string_view exif_mark("Exif\0\0", 6);

}  // namespace ferry
