#pragma once

// What each format supplies. Errors from libjpeg and libpng are thrown through their C frames,
// which have unwind tables on every Linux that ferry runs on.

#include <memory>

#include "ferry/error.hpp"
#include "io/images/orientation.hpp"
#include "io/images/picture.hpp"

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
  /// EXIF's code.
  virtual int orientation() const { return 1; }
  virtual Picture decode(const PictureOptions& options) = 0;
};

std::unique_ptr<PictureDecoder> jpeg_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> png_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> bmp_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> gif_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> webp_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> tiff_decoder(const std::string& source, std::string_view file);
std::unique_ptr<PictureDecoder> netpbm_decoder(const std::string& source, std::string_view file);

bool has_netpbm_mark(std::string_view start);
/// Does the mark go on as a picture's usually does, and not as a table with a column named P1?
bool has_netpbm_header(std::string_view start);

constexpr std::string_view png_mark = "\x89PNG\r\n\x1a\n";

}  // namespace ferry
