// libtiff can turn most pages into RGBA, but then keeps only 8 bits and multiplies the colours by
// alpha or drops it. So pages that may have more bits, or alpha, are put together from their
// samples.

#include "page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <vector>

#include "base/arithmetic.hpp"
#include "handle.hpp"

namespace ferry::core::tiff {
namespace {

constexpr int most_samples = 8;
/// A tile may be larger than its page, but only up to this many pixels.
constexpr int64_t largest_spare_tile = int64_t{1} << 22;

class Page final : public TiffFile {
 public:
  Page(const std::string& source, std::string_view file) : tiff_(source, file) {
    header_ = {.height = tiff_.tag<uint32_t>(TIFFTAG_IMAGELENGTH, 0),
               .width = tiff_.tag<uint32_t>(TIFFTAG_IMAGEWIDTH, 0),
               .channels = is_grey() ? 1 : 3,
               .orientation = tiff_.tag<uint16_t>(TIFFTAG_ORIENTATION, 0),
               .xmp = xmp()};
    block_width_ = is_tiled() ? tiff_.tag<uint32_t>(TIFFTAG_TILEWIDTH, 0) : header_.width;
    block_height_ =
        is_tiled() ? tiff_.tag<uint32_t>(TIFFTAG_TILELENGTH, 0)
                   : std::min<int64_t>(tiff_.tag(TIFFTAG_ROWSPERSTRIP, UINT32_MAX), header_.height);
    check_sizes();
    check_samples();
    const bool has_levels = is_grey() || photometric_ == PHOTOMETRIC_RGB;
    is_by_samples_ = (has_levels && (bits_ == 8 || bits_ == 16) && samples_ >= colour_samples()) ||
                     (photometric_ == PHOTOMETRIC_PALETTE && bits_ == 8 && has_alpha());
    if (is_by_samples_) {
      header_.has_alpha = has_alpha();
      header_.sample_bytes = bits_ / 8;
    } else if (char reason[1024]; TIFFRGBAImageOK(tiff_.get(), reason) == 0) {
      throw tiff_.refusal("unsupported", reason);
    } else if (has_alpha()) {
      throw tiff_.refusal("unsupported", "it has alpha, but is not grey or RGB of 8 or 16 bits");
    }
    find_least_bytes();
  }

  const TiffHeader& header() const override { return header_; }

  void read(std::span<char> pixels) override {
    if (!is_by_samples_) return read_as_rgba(pixels);
    if (bits_ == 8) return read_samples(reinterpret_cast<uint8_t*>(pixels.data()));
    read_samples(reinterpret_cast<uint16_t*>(pixels.data()));
  }

 private:
  bool is_tiled() const { return TIFFIsTiled(tiff_.get()) != 0; }
  bool is_grey() const {
    return photometric_ == PHOTOMETRIC_MINISBLACK || photometric_ == PHOTOMETRIC_MINISWHITE;
  }
  int colour_samples() const { return photometric_ == PHOTOMETRIC_RGB ? 3 : 1; }
  int64_t pixel_count() const { return header_.height * header_.width; }

  /// What the first sample after the colour means.
  int extra_sample() const {
    uint16_t count = 0, *kinds = nullptr;
    TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 && samples_ > colour_samples() ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }
  bool has_alpha() const { return extra_sample() != EXTRASAMPLE_UNSPECIFIED; }

  std::string xmp() const {
    uint32_t length = 0;
    const char* text = nullptr;
    TIFFGetField(tiff_.get(), TIFFTAG_XMLPACKET, &length, &text);
    return text != nullptr ? std::string(text, length) : "";
  }

  void check_sizes() const {
    const auto [least, most] =
        std::minmax({header_.height, header_.width, block_height_, block_width_});
    const auto covering = [](int64_t side) { return round_up(side, 256); };
    if (least > 0 && most < INT32_MAX &&
        block_height_ * block_width_ <=
            std::max(covering(header_.height) * covering(header_.width), largest_spare_tile)) {
      return;
    }
    throw tiff_.refusal("corrupt",
                        fmt::format("its header gives {} x {} pixels in blocks of {} x {}",
                                    header_.width, header_.height, block_width_, block_height_));
  }

  void check_samples() const {
    const int format = tiff_.tag<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    if ((format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) || bits_ > 16) {
      throw tiff_.refusal("not a picture",
                          "its samples are signed, floating-point or of more than 16 bits, so no "
                          "level is known to be white. Save it as an npy array");
    }
    if (samples_ > most_samples || (is_grey() && samples_ > (has_alpha() ? 2 : 1))) {
      throw tiff_.refusal(
          "not a picture",
          fmt::format("it has {} bands that are not colours. Save it as an npy array", samples_));
    }
  }

  void find_least_bytes() {
    const uint32_t blocks = (is_tiled() ? TIFFNumberOfTiles : TIFFNumberOfStrips)(tiff_.get());
    // Each block has its place in a list, and those of a plain page are whole.
    header_.least_file_bytes = blocks;
    if (tiff_.tag<uint16_t>(TIFFTAG_COMPRESSION, COMPRESSION_NONE) == COMPRESSION_NONE) {
      header_.least_file_bytes = pixel_count() / 8 * std::min(bits_, 2);
    }
  }

  /// Copies the samples that are wanted from each strip or tile to their places.
  template <class Sample>
  void gather(Sample* pixels) {
    const int wanted = colour_samples() + (header_.has_alpha ? 1 : 0);
    const int64_t step = header_.pixel_bytes() / sizeof(Sample);
    const bool has_planes = tiff_.tag<uint16_t>(TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE;
    const int stored = has_planes ? 1 : samples_, taken = has_planes ? 1 : wanted;
    const auto block =
        std::make_unique_for_overwrite<Sample[]>(block_height_ * block_width_ * stored);
    for (int plane = 0; plane < wanted; plane += taken) {
      for (int64_t top = 0; top < header_.height; top += block_height_) {
        for (int64_t left = 0; left < header_.width; left += block_width_) {
          const int64_t rows = std::min(block_height_, header_.height - top);
          const int64_t columns = std::min(block_width_, header_.width - left);
          read_block(top, left, plane, block.get(),
                     (is_tiled() ? block_height_ : rows) * block_width_ * stored * sizeof(Sample));
          for (int64_t y = 0; y < rows; ++y) {
            const Sample* from = &block[y * block_width_ * stored];
            Sample* to = pixels + ((top + y) * header_.width + left) * step + plane;
            for (int64_t x = 0; x < columns; ++x) {
              for (int i = 0; i < taken; ++i) to[x * step + i] = from[x * stored + i];
            }
          }
        }
      }
    }
  }

  void read_block(int64_t top, int64_t left, int plane, void* to, int64_t bytes) {
    TIFF* tiff = tiff_.get();
    const tmsize_t found =
        is_tiled()
            ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), to, bytes)
            : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), to, bytes);
    tiff_.check(found == bytes);
  }

  template <class Sample>
  void read_samples(Sample* pixels) {
    gather(pixels);
    constexpr uint32_t full = std::numeric_limits<Sample>::max();
    const int channels = header_.channels;
    const int64_t step = header_.pixel_bytes() / sizeof(Sample);
    const auto each_pixel = [&](const auto& change) {
      for (int64_t i = 0; i < pixel_count(); ++i) change(pixels + i * step);
    };
    if (photometric_ == PHOTOMETRIC_PALETTE) {
      uint16_t* colours[3] = {};
      tiff_.check(
          TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &colours[0], &colours[1], &colours[2]) != 0);
      each_pixel([&](Sample* pixel) {
        const Sample index = pixel[0];
        pixel[3] = pixel[1];
        for (int i = 0; i < 3; ++i) pixel[i] = colours[i][index] >> 8;
      });
    } else if (extra_sample() == EXTRASAMPLE_ASSOCALPHA) {
      each_pixel([&](Sample* pixel) {
        const uint32_t alpha = std::max<uint32_t>(pixel[channels], 1);
        for (int i = 0; i < channels; ++i) {
          pixel[i] = std::min((pixel[i] * full + alpha / 2) / alpha, full);
        }
      });
    }
    if (photometric_ == PHOTOMETRIC_MINISWHITE) {
      each_pixel([&](Sample* pixel) { pixel[0] = full - pixel[0]; });
    }
  }

  void read_as_rgba(std::span<char> pixels) {
    TIFFRGBAImage image = {};
    char reason[1024] = "";
    if (TIFFRGBAImageBegin(&image, tiff_.get(), /*stop_on_error=*/1, reason) == 0) {
      throw tiff_.refusal("corrupt or unsupported", reason);
    }
    const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> ending(&image, TIFFRGBAImageEnd);
    // libtiff would mirror the page, but never turn it.
    image.req_orientation = image.orientation = ORIENTATION_TOPLEFT;
    const auto rgba = std::make_unique_for_overwrite<uint32_t[]>(pixel_count());
    tiff_.check(TIFFRGBAImageGet(&image, rgba.get(), header_.width, header_.height) != 0);
    for (int64_t i = 0; i < pixel_count(); ++i) {
      for (int channel = 0; channel < header_.channels; ++channel) {
        pixels[i * header_.channels + channel] = static_cast<char>(rgba[i] >> (8 * channel));
      }
    }
  }

  Handle tiff_;
  const int bits_ = tiff_.tag<uint16_t>(TIFFTAG_BITSPERSAMPLE, 1);
  const int samples_ = tiff_.tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1);
  const int photometric_ = tiff_.tag<uint16_t>(
      TIFFTAG_PHOTOMETRIC, samples_ >= 3 ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
  TiffHeader header_;
  int64_t block_height_, block_width_;  ///< Of a strip or a tile.
  bool is_by_samples_;
};

}  // namespace

std::unique_ptr<TiffFile> first_page(const std::string& source, std::string_view file) {
  return std::make_unique<Page>(source, file);
}

}  // namespace ferry::core::tiff
