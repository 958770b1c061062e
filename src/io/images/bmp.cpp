// A BMP file is 14 bytes that say where the pixels are, a header that begins with its own length, a
// palette or three masks, and rows that are padded to 4 bytes. The oldest header, the core one, has
// sizes of 16 bits and nothing after the bits per pixel. Each later one extends the info header.
// In place of the rows there may be runs of palette indices.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"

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
    has_runs_ = (method == Method::runs8 && bits_ == 8) || (method == Method::runs4 && bits_ == 4);
    const bool has_masks =
        bits_ > 8 && (method == Method::masks || method == Method::masks_with_alpha);
    if (method != Method::plain && !has_masks && !has_runs_) {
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
    if (has_masks) masks_ = field<Masks>(masks_start);
    for (const uint32_t mask : masks_) {
      if (bits_ > 8) check_mask(mask);
    }
    constexpr int64_t alpha_start = masks_start + sizeof(Masks);
    if (has_masks && (method == Method::masks_with_alpha || header_end() > alpha_start)) {
      alpha_mask_ = field<uint32_t>(alpha_start) & ((uint64_t{1} << bits_) - 1);
      if (alpha_mask_ != 0) check_mask(alpha_mask_);
      declares_alpha_ = true;
    } else if (!has_masks && bits_ == 32) {
      // The format leaves this byte unused, but Pillow and others keep alpha there.
      alpha_mask_ = 0xff000000;
    }
  }

  PictureSize size() const override { return size_; }

  int64_t least_file_bytes() const override {
    return pixels_start_ + (has_runs_ ? 2 : size_.height * row_bytes());
  }

  Picture decode(const PictureOptions& /*options*/) override {
    if (has_runs_) {
      const Bytes indices = make_bytes(source_, size_.height * size_.width,
                                       [&](std::span<char> result) { unpack_runs(result); });
      return {size_, 1, pixels_by_palette({indices.view, size_.width, 8})};
    }
    const Rows rows = {file_.substr(pixels_start_), row_bytes(), bits_};
    return bits_ <= 8 ? Picture{size_, 1, pixels_by_palette(rows)} : picture_by_masks(rows);
  }

 private:
  struct Rows {
    std::string_view bytes;
    int64_t step;
    int bits;
  };

  FileError corrupt(const std::string& reason) const {
    return FileError(fmt::format("{} is corrupt: {}.", source_, reason));
  }

  FileError unsupported(const std::string& feature) const {
    return FileError(fmt::format("{} is corrupt or unsupported: it has {}.", source_, feature));
  }

  template <class T>
  T field(int64_t offset) const {
    if (offset + sizeof(T) <= file_.size()) return number_at<T>(file_, offset);
    throw FileError(source_ + " is cut short: it lacks some of its pixels.");
  }

  bool is_core() const { return header_bytes_ == core_header_bytes; }
  int64_t header_end() const { return header_start + header_bytes_; }
  int64_t row_bytes() const { return core::round_up(size_.width * bits_, 32) / 8; }

  void check_mask(uint32_t mask) const {
    const int end = std::countr_zero(mask) + std::popcount(mask);
    if (end == std::bit_width(mask) && end <= bits_) return;
    throw corrupt(fmt::format("the mask {:#x} is not a run among a pixel's {} bits", mask, bits_));
  }

  /// A pair of bytes is a count and what to repeat; or 0 and then 0 to end a row, 1 to end the
  /// picture, 2 to move on by the next pair, or a count of pixels that follow as they are. Pixels
  /// that are passed over have index 0.
  void unpack_runs(std::span<char> indices) const {
    std::ranges::fill(indices, 0);
    int64_t at = pixels_start_, x = 0, y = 0;
    const auto next = [&] { return field<uint8_t>(at++); };
    const auto put = [&](int byte, int place) {
      const int index = bits_ == 8 ? byte : place % 2 == 0 ? byte >> 4 : byte & 0xf;
      // Some writers code a row's padding too.
      if (x < size_.width) indices[y * size_.width + x] = static_cast<char>(index);
      ++x;
    };
    while (y < size_.height - 1 || (y < size_.height && x < size_.width)) {
      const int count = next(), value = next();
      if (count > 0) {
        for (int i = 0; i < count; ++i) put(value, i);
      } else if (value == 0) {
        x = 0;
        ++y;
      } else if (value == 1) {
        return;
      } else if (value == 2) {
        x += next();
        y += next();
      } else {
        for (int i = 0; i < value; ++i) put(field<uint8_t>(at + i * bits_ / 8), i);
        at += core::round_up(value * bits_, 16) / 8;
      }
    }
  }

  template <class ColourOf>
  Bytes pixels(const Rows& rows, const ColourOf& colour_of) const {
    constexpr int64_t samples = sizeof colour_of(0);
    return make_bytes(source_, samples * size_.height * size_.width, [&](std::span<char> result) {
      char* to = result.data();
      for (int64_t y = 0; y < size_.height; ++y) {
        const int64_t stored_y = is_top_first_ ? y : size_.height - 1 - y;
        const std::string_view row = rows.bytes.substr(stored_y * rows.step);
        for (int64_t x = 0; x < size_.width; ++x) {
          for (const uint8_t level : colour_of(pixel_at(row, x, rows.bits))) *to++ = level;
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

  Bytes pixels_by_palette(const Rows& rows) const {
    return pixels(rows, [this, colours = palette()](uint32_t index) -> const Colour& {
      if (index < colours.size()) return colours[index];
      throw corrupt(fmt::format("a pixel has colour {} of a palette of {}", index, colours.size()));
    });
  }

  Picture picture_by_masks(const Rows& rows) const {
    // A level is the share of its mask that a pixel fills. Fixed point spares the divisions.
    constexpr uint64_t one = uint64_t{1} << 56, half = one / 2, full = 255 * one;
    const std::array masks = {masks_[0], masks_[1], masks_[2], std::max(alpha_mask_, 1U)};
    const std::array scales = {full / masks[0], full / masks[1], full / masks[2], full / masks[3]};
    const auto level = [&](uint32_t pixel, int i) -> uint8_t {
      return ((pixel & masks[i]) * scales[i] + half) / one;
    };
    if (alpha_mask_ == 0) {
      return {size_, 1, pixels(rows, [&](uint32_t p) {
                return Colour{level(p, 0), level(p, 1), level(p, 2)};
              })};
    }
    uint32_t all_bits = 0;
    const Bytes rgba = pixels(rows, [&](uint32_t p) {
      all_bits |= p;
      return std::array{level(p, 0), level(p, 1), level(p, 2), level(p, 3)};
    });
    // Some writers declare alpha, and then leave it 0 throughout.
    const bool is_sure = declares_alpha_ && (all_bits & alpha_mask_) != 0;
    return {size_, 1, rgba, is_sure ? Alpha::present : Alpha::doubtful};
  }

  const std::string& source_;
  std::string_view file_;
  int64_t pixels_start_, header_bytes_;
  PictureSize size_;
  bool is_top_first_, has_runs_, declares_alpha_ = false;
  int bits_;
  Masks masks_ = {0xff0000, 0xff00, 0xff};
  uint32_t alpha_mask_ = 0;
};

}  // namespace

std::unique_ptr<PictureDecoder> bmp_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<BmpDecoder>(source, file);
}

}  // namespace ferry
