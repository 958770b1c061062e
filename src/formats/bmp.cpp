// A BMP file is 14 bytes that say where the pixels are, a header that begins with its own length, a
// palette or three masks, and rows that are padded to 4 bytes. The oldest header, the core one, has
// sizes of 16 bits and nothing after the bits per pixel. Each later one extends the info header.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "formats/picture_decoder.hpp"

namespace ferry {
namespace {

constexpr int64_t header_start = 14, core_header_bytes = 12, info_header_bytes = 40;

enum class Method : uint32_t { plain = 0, runs8 = 1, runs4 = 2, masks = 3, masks_with_alpha = 6 };

using Colour = std::array<uint8_t, 3>;
/// Where red, green and blue are in a pixel.
using Masks = std::array<uint32_t, 3>;

uint32_t pixel_at(std::string_view row, int64_t x, int bits) {
  const int64_t start = x * bits / 8;
  if (bits == 32) return number_at<uint32_t>(row, start);
  if (bits == 24) return number_at<uint16_t>(row, start) | number_at<uint8_t>(row, start + 2) << 16;
  if (bits == 16) return number_at<uint16_t>(row, start);
  // The leftmost pixel is in a byte's highest bits.
  return number_at<uint8_t>(row, start) >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
}

class BmpDecoder final : public PictureDecoder {
 public:
  BmpDecoder(const std::string& source, std::string_view file) : source_(source), file_(file) {
    pixels_start_ = field<uint32_t>(10);
    header_bytes_ = field<uint32_t>(header_start);
    if (!is_core() && header_bytes_ < info_header_bytes) {
      throw unsupported(fmt::format("a header of {} bytes", header_bytes_));
    }
    const int64_t height = is_core() ? field<uint16_t>(20) : field<int32_t>(22);
    is_top_first_ = height < 0;
    size_ = {std::abs(height), is_core() ? field<uint16_t>(18) : field<int32_t>(18), 3};
    bits_ = field<uint16_t>(is_core() ? 24 : 28);
    const Method method = is_core() ? Method::plain : field<Method>(30);
    if (method == Method::runs8 || method == Method::runs4) {
      throw FileError(source + " is a run-length coded BMP file. Convert it to PNG.");
    }
    const bool has_masks =
        bits_ > 8 && (method == Method::masks || method == Method::masks_with_alpha);
    if (method != Method::plain && !has_masks) {
      throw unsupported(fmt::format("compression method {}", static_cast<uint32_t>(method)));
    }
    const bool has_known_bits = bits_ == 1 || bits_ == 4 || (bits_ % 8 == 0 && bits_ <= 32);
    if (size_.height == 0 || size_.width <= 0 || bits_ == 0 || !has_known_bits) {
      throw corrupt(fmt::format("its header gives {} x {} pixels of {} bits", size_.width,
                                size_.height, bits_));
    }
    // The masks follow an info header, and have the same place within a longer one.
    constexpr int64_t masks_start = header_start + info_header_bytes;
    if (pixels_start_ <
        std::max<int64_t>(header_end(), has_masks ? masks_start + sizeof(Masks) : 0)) {
      throw corrupt(fmt::format("its pixels begin at byte {}, within its header", pixels_start_));
    }
    if (bits_ == 16) masks_ = {0x7c00, 0x3e0, 0x1f};
    if (has_masks) masks_ = checked(field<Masks>(masks_start));
  }

  PictureSize size() const override { return size_; }

  int64_t least_file_bytes() const override { return pixels_start_ + size_.height * row_bytes(); }

  Picture decode(const DecodeOptions& /*options*/) override {
    return {size_, 1, bits_ <= 8 ? pixels_by_palette() : pixels_by_masks()};
  }

 private:
  FileError corrupt(const std::string& reason) const {
    return FileError(fmt::format("{} is corrupt: {}.", source_, reason));
  }

  FileError unsupported(const std::string& feature) const {
    return FileError(fmt::format("{} is corrupt or unsupported: it has {}.", source_, feature));
  }

  template <class T>
  T field(int64_t offset) const {
    if (offset + sizeof(T) <= file_.size()) return number_at<T>(file_, offset);
    throw FileError(source_ + " is cut short: it has no pixels.");
  }

  bool is_core() const { return header_bytes_ == core_header_bytes; }
  int64_t header_end() const { return header_start + header_bytes_; }
  int64_t row_bytes() const { return core::round_up(size_.width * bits_, 32) / 8; }

  Masks checked(const Masks& masks) const {
    for (const uint32_t mask : masks) {
      const int end = std::countr_zero(mask) + std::popcount(mask);
      if (end == std::bit_width(mask) && end <= bits_) continue;
      throw corrupt(
          fmt::format("the mask {:#x} is not a run among a pixel's {} bits", mask, bits_));
    }
    return masks;
  }

  template <class ColourOf>
  Bytes pixels(const ColourOf& colour_of) const {
    return make_bytes(source_, 3 * size_.height * size_.width, [&](std::span<char> result) {
      char* to = result.data();
      for (int64_t y = 0; y < size_.height; ++y) {
        const int64_t stored_y = is_top_first_ ? y : size_.height - 1 - y;
        const std::string_view row = file_.substr(pixels_start_ + stored_y * row_bytes());
        for (int64_t x = 0; x < size_.width; ++x) {
          for (const uint8_t level : colour_of(pixel_at(row, x, bits_))) *to++ = level;
        }
      }
    });
  }

  std::vector<Colour> palette() const {
    const int64_t entry_bytes = is_core() ? 3 : 4;
    const int64_t room = (pixels_start_ - header_end()) / entry_bytes;
    const int64_t stated = is_core() ? 0 : field<uint32_t>(46);
    std::vector<Colour> colours(std::min({stated == 0 ? room : stated, room, int64_t{1} << bits_}));
    for (size_t i = 0; i < colours.size(); ++i) {
      const auto [blue, green, red] = field<Colour>(header_end() + i * entry_bytes);
      colours[i] = {red, green, blue};
    }
    return colours;
  }

  Bytes pixels_by_palette() const {
    return pixels([this, colours = palette()](uint32_t index) -> const Colour& {
      if (index < colours.size()) return colours[index];
      throw corrupt(fmt::format("a pixel has colour {} of a palette of {}", index, colours.size()));
    });
  }

  Bytes pixels_by_masks() const {
    // A level is the share of its mask that a pixel fills. Fixed point spares the divisions.
    constexpr uint64_t one = uint64_t{1} << 56, half = one / 2, full = 255 * one;
    const std::array scales = {full / masks_[0], full / masks_[1], full / masks_[2]};
    return pixels([&](uint32_t pixel) -> Colour {
      const auto level = [&](int i) -> uint8_t {
        return ((pixel & masks_[i]) * scales[i] + half) / one;
      };
      return {level(0), level(1), level(2)};
    });
  }

  const std::string& source_;
  std::string_view file_;
  int64_t pixels_start_, header_bytes_;
  PictureSize size_;
  bool is_top_first_;
  int bits_;
  Masks masks_ = {0xff0000, 0xff00, 0xff};
};

}  // namespace

std::unique_ptr<PictureDecoder> bmp_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<BmpDecoder>(source, file);
}

}  // namespace ferry
