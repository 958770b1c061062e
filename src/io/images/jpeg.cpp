// jpeglib.h needs these before it.
#include <cstddef>
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <vector>

#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

/// Each scan of a progressive file is a pass over the whole picture. Encoders write about ten.
constexpr int most_scans = 256;

const std::string& source_of(j_common_ptr state) {
  return *static_cast<const std::string*>(state->client_data);
}

[[noreturn]] void fail(j_common_ptr state) {
  if (state->err->msg_code == JERR_OUT_OF_MEMORY) throw core::out_of_host_memory();
  char reason[JMSG_LENGTH_MAX];
  state->err->format_message(state, reason);
  const bool is_short = state->err->msg_code == JWRN_JPEG_EOF;
  throw FileError(fmt::format("{} is {}: {}.", source_of(state),
                              is_short ? "cut short" : "corrupt or unsupported", reason));
}

/// libjpeg only warns when it makes pixels up. Its other warnings are about harmless slips.
void fail_if_pixels_are_lost(j_common_ptr state, int /*level*/) {
  const int code = state->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC) {
    fail(state);
  }
}

void limit_scans(j_common_ptr state) {
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number <= most_scans) return;
  throw FileError(fmt::format("{} has more than {} scans.", source_of(state), most_scans));
}

/// Adobe's files hold the light that each ink leaves, and others the ink.
void inks_to_rgb(const std::vector<uint8_t>& inks, bool is_adobe, uint8_t* rgb) {
  const auto light = [&](size_t i) { return is_adobe ? inks[i] : 255 - inks[i]; };
  for (size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    for (size_t ink = 0; ink < 3; ++ink)
      *rgb++ = (light(pixel + ink) * light(pixel + 3) + 127) / 255;
  }
}

class JpegDecoder final : public PictureDecoder {
 public:
  JpegDecoder(const std::string& source, std::string_view file) : source_(source) {
    state_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.emit_message = fail_if_pixels_are_lost;
    state_.client_data = const_cast<std::string*>(&source);
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
    jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(file.data()), file.size());
    jpeg_save_markers(&state_, metadata_marker, UINT16_MAX);
    jpeg_read_header(&state_, TRUE);
    // libjpeg-turbo 3 accepts the others here, and then fails or gives levels on another scale.
    if (state_.data_precision != 8) ERREXIT1(&state_, JERR_BAD_PRECISION, state_.data_precision);

    const std::string_view scans = file.substr(file.size() - state_.src->bytes_in_buffer);
    if (scans.rfind("\xff\xd9") == std::string_view::npos) {
      throw FileError(source + " is cut short: the mark that ends a JPEG file is missing.");
    }
  }

  PictureSize size() const override {
    return {state_.image_height, state_.image_width, state_.num_components == 1 ? 1 : 3};
  }

  /// Huffman codes spend at least a bit on each block.
  int64_t least_file_bytes() const override {
    const jpeg_component_info& first = state_.comp_info[0];
    return state_.arith_code ? 0 : int64_t{first.width_in_blocks} * first.height_in_blocks / 8;
  }

  int orientation() const override {
    constexpr std::string_view xmp_mark("http://ns.adobe.com/xap/1.0/\0", 29);
    std::string exif;
    std::string_view xmp;
    for (auto* marker = state_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(exif_mark)) exif += data.substr(exif_mark.size());
      if (data.starts_with(xmp_mark)) xmp = data;
    }
    return orientation_in(exif, xmp);
  }

  Picture decode(const PictureOptions& options) override {
    const int channels = size().channels;
    const bool has_inks = state_.num_components == 4;
    state_.out_color_space = has_inks ? JCS_CMYK : channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    while (state_.scale_denom < DCTSIZE && 2 * state_.scale_denom <= options.shrink) {
      state_.scale_denom *= 2;
    }
    jpeg_start_decompress(&state_);
    Picture picture = {{state_.output_height, state_.output_width, channels}};
    const int64_t row_bytes = picture.width * channels;
    std::vector<uint8_t> inks(has_inks ? 4 * picture.width : 0);
    picture.pixels = make_bytes(source_, picture.height * row_bytes, [&](std::span<char> pixels) {
      for (int64_t y = 0; y < picture.height; ++y) {
        auto* row = reinterpret_cast<uint8_t*>(pixels.data()) + y * row_bytes;
        uint8_t* decoded = has_inks ? inks.data() : row;
        jpeg_read_scanlines(&state_, &decoded, 1);
        if (has_inks) inks_to_rgb(inks, state_.saw_Adobe_marker != 0, row);
      }
    });
    return picture;
  }

 private:
  static constexpr int metadata_marker = JPEG_APP0 + 1;

  /// Its own destructor also runs when reading the header throws.
  struct State : jpeg_decompress_struct {
    State() : jpeg_decompress_struct{} {}
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { jpeg_destroy_decompress(this); }
  };

  const std::string& source_;
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {.progress_monitor = limit_scans};
  State state_;
};

}  // namespace

std::unique_ptr<PictureDecoder> jpeg_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<JpegDecoder>(source, file);
}

}  // namespace ferry
