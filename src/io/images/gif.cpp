#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

/// A code of 12 bits stands for at most 4,096 pixels.
constexpr int64_t best_lzw_ratio = 4096 * 8 / 12 + 1;

int read_more(GifFileType* gif, GifByteType* to, int count) {
  std::string_view& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t copied = rest.copy(reinterpret_cast<char*>(to), count);
  rest.remove_prefix(copied);
  return static_cast<int>(copied);
}

void close_gif(GifFileType* gif) { DGifCloseFile(gif, nullptr); }

/// Gives the first frame, on a canvas that grows to hold it.
class GifDecoder final : public PictureDecoder {
 public:
  GifDecoder(const std::string& source, std::string_view file) : source_(source), rest_(file) {
    int error = 0;
    gif_.reset(DGifOpen(&rest_, read_more, &error));
    if (gif_ == nullptr) fail(error);
    for (GifRecordType record = next_record(); record != IMAGE_DESC_RECORD_TYPE;
         record = next_record()) {
      if (record != EXTENSION_RECORD_TYPE) throw FileError(source + " is a GIF without a picture.");
      read_extension();
    }
    check(DGifGetImageHeader(gif_.get()));
    if (frame().Width <= 0 || frame().Height <= 0) {
      throw FileError(source + " is corrupt: its first frame has no pixels.");
    }
  }

  PictureSize size() const override {
    return {std::max(gif_->SHeight, frame().Top + frame().Height),
            std::max(gif_->SWidth, frame().Left + frame().Width), 3};
  }

  int64_t least_file_bytes() const override {
    return int64_t{frame().Height} * frame().Width / best_lzw_ratio;
  }

  Picture decode(const PictureOptions& /*options*/) override {
    const PictureSize canvas = size();
    const bool has_alpha = transparent_ != NO_TRANSPARENT_COLOR;
    const int64_t step = has_alpha ? 4 : 3, count = canvas.height * canvas.width;
    const Palette colours = palette();
    const auto fill = [&](std::span<char> pixels) {
      const auto put = [&](int64_t place, int index) {
        std::copy_n(colours[index].begin(), step, &pixels[place * step]);
      };
      if (count != int64_t{frame().Height} * frame().Width) {
        for (int64_t i = 0; i < count; ++i) put(i, has_alpha ? transparent_ : 0);
      }
      std::vector<GifPixelType> line(frame().Width);
      for (const int64_t y : stored_rows()) {
        check(DGifGetLine(gif_.get(), line.data(), frame().Width));
        const int64_t start = (frame().Top + y) * canvas.width + frame().Left;
        for (size_t x = 0; x < line.size(); ++x) put(start + x, line[x]);
      }
    };
    return {canvas, 1, make_bytes(source_, count * step, fill),
            has_alpha ? Alpha::present : Alpha::none};
  }

 private:
  using Palette = std::array<std::array<uint8_t, 4>, 256>;

  const GifImageDesc& frame() const { return gif_->Image; }

  [[noreturn]] void fail(int error) const {
    if (rest_.empty()) throw FileError(source_ + " is cut short: its first frame is not whole.");
    // giflib also says so when a palette is cut short, which was ruled out above.
    if (error == D_GIF_ERR_NOT_ENOUGH_MEM) throw core::out_of_host_memory();
    const char* reason = GifErrorString(error);
    throw FileError(fmt::format("{} is corrupt: {}.", source_,
                                reason != nullptr ? reason : "giflib cannot read it"));
  }

  void check(int result) const {
    if (result == GIF_ERROR) fail(gif_->Error);
  }

  GifRecordType next_record() {
    // Some writers leave zeros between records.
    rest_.remove_prefix(std::min(rest_.find_first_not_of('\0'), rest_.size()));
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    check(DGifGetRecordType(gif_.get(), &record));
    return record;
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(gif_.get(), &code, &block));
    GraphicsControlBlock control;
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_.get(), &block));
  }

  /// As in Pillow, indices are grey levels if there is no palette, and black beyond its end.
  Palette palette() const {
    const ColorMapObject* map = frame().ColorMap != nullptr ? frame().ColorMap : gif_->SColorMap;
    Palette colours = {};
    for (int i = 0; i < std::ssize(colours); ++i) {
      if (map == nullptr) {
        colours[i].fill(i);
      } else if (i < map->ColorCount) {
        colours[i] = {map->Colors[i].Red, map->Colors[i].Green, map->Colors[i].Blue};
      }
      colours[i][3] = i == transparent_ ? 0 : UINT8_MAX;
    }
    return colours;
  }

  std::vector<int> stored_rows() const {
    std::vector<int> rows;
    const auto add_pass = [&](int first, int step) {
      for (int y = first; y < frame().Height; y += step) rows.push_back(y);
    };
    if (frame().Interlace) {
      add_pass(0, 8);
      for (const int step : {8, 4, 2}) add_pass(step / 2, step);
    } else {
      add_pass(0, 1);
    }
    return rows;
  }

  const std::string& source_;
  std::string_view rest_;
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> gif_ = {nullptr, close_gif};
  int transparent_ = NO_TRANSPARENT_COLOR;
};

}  // namespace

std::unique_ptr<PictureDecoder> gif_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<GifDecoder>(source, file);
}

}  // namespace ferry
