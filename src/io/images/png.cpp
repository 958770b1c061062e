#include <png.h>

#include <algorithm>

#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"
#include "io/images/png_chunks.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

[[noreturn]] void fail(png_structp state, const char* reason) {
  if (std::string_view(reason) == "Out of memory") throw core::out_of_host_memory();
  throw FileError(fmt::format("{} is corrupt: {}.",
                              static_cast<const char*>(png_get_error_ptr(state)), reason));
}

void ignore_warning(png_structp /*state*/, const char* /*warning*/) {}

void read_more(png_structp state, png_bytep to, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(state));
  if (count > rest.size()) fail(state, "a chunk runs past the end of the file");
  std::copy_n(rest.data(), count, to);
  rest.remove_prefix(count);
}

class PngDecoder final : public PictureDecoder {
 public:
  PngDecoder(const std::string& source, std::string_view file)
      : source_(source), rest_(file), chunks_(source, file) {
    state_.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, const_cast<char*>(source.c_str()),
                                        fail, ignore_warning);
    state_.info = png_create_info_struct(state_.png);
    if (state_.info == nullptr) throw core::out_of_host_memory();
    png_set_read_fn(state_.png, &rest_, read_more);
    png_set_user_limits(state_.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // libpng is to unpack no text or colour profile.
    png_set_keep_unknown_chunks(state_.png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(state_.png, state_.info);
  }

  PictureSize size() const override {
    return {png_get_image_height(state_.png, state_.info),
            png_get_image_width(state_.png, state_.info),
            (colour_type() & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1};
  }

  int64_t least_file_bytes() const override {
    return size().height * row_bytes() / best_deflate_ratio;
  }

  int orientation() const override { return chunks_.orientation(); }

  Picture decode(const PictureOptions& options) override {
    png_structp png = state_.png;
    if (!options.as_labels) {
      png_set_expand(png);
    } else if (colour_type() == PNG_COLOR_TYPE_PALETTE || size().channels == 1) {
      png_set_packing(png);
      png_set_strip_alpha(png);
    } else {
      throw FileError(source_ + " holds colours. A mask has a palette, or is grey.");
    }
    png_set_swap(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, state_.info);

    Picture picture = {size(), png_get_bit_depth(png, state_.info) / 8};
    const int samples = png_get_channels(png, state_.info);
    picture.channels = samples >= 3 ? 3 : 1;
    if (samples > picture.channels) picture.alpha = Alpha::present;
    picture.pixels = make_bytes(source_, picture.height * row_bytes(), [&](std::span<char> pixels) {
      for (int64_t row = 0; row < passes * picture.height; ++row) {
        char* start = pixels.data() + row % picture.height * row_bytes();
        png_read_row(png, reinterpret_cast<png_bytep>(start), nullptr);
      }
    });
    return picture;
  }

 private:
  int colour_type() const { return png_get_color_type(state_.png, state_.info); }
  int64_t row_bytes() const { return png_get_rowbytes(state_.png, state_.info); }

  /// Its own destructor also runs when reading the header throws.
  struct State {
    png_structp png = nullptr;
    png_infop info = nullptr;
    ~State() { png_destroy_read_struct(&png, &info, nullptr); }
  };

  const std::string& source_;
  std::string_view rest_;
  PngChunks chunks_;
  State state_;
};

}  // namespace

std::unique_ptr<PictureDecoder> png_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<PngDecoder>(source, file);
}

std::string png_file(const Picture& picture) {
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = static_cast<png_uint_32>(picture.width),
                     .height = static_cast<png_uint_32>(picture.height),
                     .format = picture.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&image, file.data(), &size, 0, picture.pixels.view.data(), 0,
                                nullptr) == 0) {
    throw Error(fmt::format("Cannot make a PNG file: {}.", image.message));
  }
  file.resize(size);
  return file;
}

}  // namespace ferry
