// stb decodes the pixels, but takes a file that is cut short to end in zeros. So the header is also
// read here, for the length that the file must have.

#include <stb/stb_image.h>

#include <cstdlib>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "formats/picture_decoder.hpp"

namespace ferry {
namespace {

class BmpDecoder final : public PictureDecoder {
 public:
  BmpDecoder(const std::string& source, std::string_view file) : source_(source), file_(file) {
    constexpr size_t fields_end = 30;
    if (file.size() < fields_end) throw FileError(source + " is cut short: it has no pixels.");
    constexpr uint32_t oldest_header_bytes = 12;
    const bool is_oldest = number_at<uint32_t>(file, 14) == oldest_header_bytes;
    // A negative height says that the top row comes first.
    const int64_t height = is_oldest ? number_at<uint16_t>(file, 20) : number_at<int32_t>(file, 22);
    size_ = {std::abs(height),
             is_oldest ? number_at<uint16_t>(file, 18) : number_at<int32_t>(file, 18), 3};
    bits_ = number_at<uint16_t>(file, is_oldest ? 24 : 28);
    const bool has_known_bits = bits_ == 1 || bits_ == 4 || (bits_ % 8 == 0 && bits_ <= 32);
    if (size_.height == 0 || size_.width <= 0 || bits_ == 0 || !has_known_bits) {
      throw FileError(fmt::format("{} is corrupt: its header gives {} x {} pixels of {} bits.",
                                  source, size_.width, size_.height, bits_));
    }
    const int method = is_oldest || file.size() == fields_end ? 0 : file[fields_end];
    if (method == 1 || method == 2) {
      throw FileError(source + " is a run-length coded BMP file. Convert it to PNG.");
    }
  }

  PictureSize size() const override { return size_; }

  int64_t least_file_bytes() const override {
    const int64_t row_bytes = core::round_up(size_.width * bits_, 32) / 8;
    return number_at<uint32_t>(file_, 10) + size_.height * row_bytes;
  }

  Picture decode(const DecodeOptions& /*options*/) override {
    int width = 0, height = 0;
    const std::shared_ptr<stbi_uc> pixels(
        stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file_.data()),
                              static_cast<int>(file_.size()), &width, &height, nullptr, 3),
        stbi_image_free);
    if (pixels == nullptr) {
      throw FileError(
          fmt::format("{} is corrupt or unsupported: {}.", source_, stbi_failure_reason()));
    }
    const std::string_view view(reinterpret_cast<const char*>(pixels.get()),
                                size_t{3} * width * height);
    return {{height, width, 3}, 1, {view, pixels}};
  }

 private:
  const std::string& source_;
  std::string_view file_;
  PictureSize size_;
  int bits_;
};

}  // namespace

std::unique_ptr<PictureDecoder> bmp_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<BmpDecoder>(source, file);
}

}  // namespace ferry
