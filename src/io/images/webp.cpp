#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>

#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

/// Of an animation it gives the first frame, which may cover only a part of the canvas.
class WebpDecoder final : public PictureDecoder {
 public:
  WebpDecoder(const std::string& source, std::string_view file) : source_(source) {
    // The length in a RIFF header leaves out the header's own 8 bytes.
    const int64_t length = int64_t{number_at<uint32_t>(file, 4)} + 8;
    if (length > std::ssize(file)) {
      throw FileError(fmt::format("{} is cut short: its header gives {} bytes, found {}.", source,
                                  length, file.size()));
    }
    const WebPData data = {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
    chunks_.reset(WebPDemux(&data));
    if (chunks_ == nullptr || WebPDemuxGetFrame(chunks_.get(), 1, &frame_) == 0) {
      throw FileError(source + " is corrupt: its chunks do not make a WebP picture.");
    }
  }

  PictureSize size() const override {
    return {WebPDemuxGetI(chunks_.get(), WEBP_FF_CANVAS_HEIGHT),
            WebPDemuxGetI(chunks_.get(), WEBP_FF_CANVAS_WIDTH), 3};
  }

  /// A few bytes can code any area of one colour.
  int64_t least_file_bytes() const override { return 0; }

  int orientation() const override { return orientation_in(chunk("EXIF"), chunk("XMP ")); }

  Picture decode(const PictureOptions& /*options*/) override {
    const PictureSize canvas = size();
    const bool leaves_gaps = frame_.width != canvas.width || frame_.height != canvas.height;
    const bool has_alpha = frame_.has_alpha != 0 || leaves_gaps;
    const int64_t pixel_bytes = has_alpha ? 4 : 3, row_bytes = canvas.width * pixel_bytes;
    const auto fill = [&](std::span<char> pixels) {
      if (leaves_gaps) std::ranges::fill(pixels, 0);
      const auto rest = pixels.subspan(frame_.y_offset * row_bytes + frame_.x_offset * pixel_bytes);
      WebPDecoderConfig config;
      if (WebPInitDecoderConfig(&config) == 0) throw Error("libwebp is of another version.");
      config.output.colorspace = has_alpha ? MODE_RGBA : MODE_RGB;
      config.output.is_external_memory = 1;
      config.output.u.RGBA = {reinterpret_cast<uint8_t*>(rest.data()), static_cast<int>(row_bytes),
                              rest.size()};
      const VP8StatusCode status = WebPDecode(frame_.fragment.bytes, frame_.fragment.size, &config);
      if (status == VP8_STATUS_OUT_OF_MEMORY) throw core::out_of_host_memory();
      if (status != VP8_STATUS_OK || config.output.width != frame_.width ||
          config.output.height != frame_.height) {
        throw FileError(source_ + " is corrupt: its pixels cannot be decoded.");
      }
    };
    return {canvas, 1, make_bytes(source_, canvas.height * row_bytes, fill),
            has_alpha ? Alpha::present : Alpha::none};
  }

 private:
  std::string_view chunk(const char* name) const {
    WebPChunkIterator found;
    if (WebPDemuxGetChunk(chunks_.get(), name, 1, &found) == 0) return {};
    const std::string_view data(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return data;
  }

  /// Its own destructor also runs when reading the header throws.
  struct Frame : WebPIterator {
    Frame() : WebPIterator{} {}
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() { WebPDemuxReleaseIterator(this); }
  };

  const std::string& source_;
  std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks_ = {nullptr, WebPDemuxDelete};
  Frame frame_;
};

}  // namespace

std::unique_ptr<PictureDecoder> webp_decoder(const std::string& source, std::string_view file) {
  return std::make_unique<WebpDecoder>(source, file);
}

}  // namespace ferry
