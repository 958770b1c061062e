#pragma once

// What the extension named "tiff" offers. libtiff brings a dozen libraries with it, so it is loaded
// only for a TIFF file.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "plugins/extension.hpp"

namespace ferry::core {

struct TiffHeader {
  int64_t height = 0, width = 0;
  int channels = 0;        ///< 1 for grey, or 3.
  bool has_alpha = false;  ///< It follows each pixel's colour, which is not multiplied by it.
  int sample_bytes = 1;
  int64_t least_file_bytes = 0;
  int orientation = 0;  ///< 0 if it has no such tag.
  std::string xmp = {};

  int64_t pixel_bytes() const { return int64_t{channels + (has_alpha ? 1 : 0)} * sample_bytes; }
};

/// A file's first page. Everything throws FileError.
class TiffFile {
 public:
  virtual ~TiffFile() = default;
  virtual const TiffHeader& header() const = 0;
  /// Writes [height, width, channels and alpha], in the order in which the rows are stored.
  virtual void read(std::span<char> pixels) = 0;
};

class TiffLibrary : public Extension {
 public:
  /// `source` names the file in errors. Both have to outlive the result.
  virtual std::unique_ptr<TiffFile> open(const std::string& source, std::string_view file) = 0;
};

}  // namespace ferry::core
