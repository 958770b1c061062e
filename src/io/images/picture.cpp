#include "io/images/picture.hpp"

#include <limits>

#include "base/format.hpp"
#include "io/images/picture_decoder.hpp"
#include "io/images/transparency.hpp"
#include "io/wrong_format.hpp"
#include "platform/files.hpp"
#include "platform/mapping.hpp"

namespace ferry {
namespace {

constexpr int64_t most_pixels = int64_t{1} << 28;
constexpr int64_t longest_file = INT32_MAX;
constexpr int64_t telling_bytes = 64;

using MakeDecoder = std::unique_ptr<PictureDecoder> (*)(const std::string&, std::string_view);

/// Null if no format begins so.
MakeDecoder format_of(std::string_view start) {
  using namespace std::string_view_literals;
  constexpr std::pair<std::string_view, MakeDecoder> marks[] = {
      {"\xff\xd8\xff", jpeg_decoder}, {png_mark, png_decoder},   {"GIF87a", gif_decoder},
      {"GIF89a", gif_decoder},        {"II*\0"sv, tiff_decoder}, {"MM\0*"sv, tiff_decoder},
      {"II+\0"sv, tiff_decoder},      {"MM\0+"sv, tiff_decoder}};
  for (const auto& [mark, decoder] : marks) {
    if (start.starts_with(mark)) return decoder;
  }
  if (start.starts_with("RIFF") && start.size() >= 12 && start.substr(8, 4) == "WEBP") {
    return webp_decoder;
  }
  // Text can begin with BM too, as in a column of BMI, but has no zeros.
  if (start.starts_with("BM") && start.substr(0, telling_bytes).find('\0') != start.npos) {
    return bmp_decoder;
  }
  return has_netpbm_mark(start) ? netpbm_decoder : nullptr;
}

MakeDecoder checked_format(const std::string& source, std::string_view start, int64_t size) {
  const MakeDecoder format = format_of(start);
  if (format == nullptr) {
    throw wrong_format(source, "a JPEG, PNG, WebP, GIF, TIFF, BMP or Netpbm picture",
                       start.substr(0, telling_bytes));
  }
  if (size > longest_file) {
    throw FileError(fmt::format("{} is too large: a picture file has at most {} bytes, found {}.",
                                source, longest_file, size));
  }
  return format;
}

std::unique_ptr<PictureDecoder> open(const std::string& source, std::string_view file) {
  auto decoder = checked_format(source, file, std::ssize(file))(source, file);
  const PictureSize size = decoder->size();
  if (size.height * size.width > most_pixels) {
    throw FileError(fmt::format("{} is too large: a picture has at most {} pixels, found {} x {}.",
                                source, most_pixels, size.width, size.height));
  }
  if (decoder->least_file_bytes() > std::ssize(file)) {
    throw FileError(fmt::format("{} is cut short: {} x {} pixels need at least {} bytes, found {}.",
                                source, size.width, size.height, decoder->least_file_bytes(),
                                file.size()));
  }
  return decoder;
}

template <class Sample>
Bytes flattened(const std::string& source, const Picture& picture, bool ignore_alpha) {
  const WithAlpha<Sample> stored = {
      .samples = reinterpret_cast<const Sample*>(picture.pixels.view.data()),
      .height = picture.height,
      .width = picture.width,
      .colours = picture.channels,
      .has_planes = false,
      .white = std::numeric_limits<Sample>::max()};
  return make_bytes(source, picture.height * picture.width * picture.channels * sizeof(Sample),
                    [&](std::span<char> result) {
                      flatten_alpha(stored, ignore_alpha, reinterpret_cast<Sample*>(result.data()));
                    });
}

Picture opaque(const std::string& source, const Picture& picture, bool ignore_alpha) {
  if (picture.alpha == Alpha::none) return picture;
  const auto flatten = picture.sample_bytes == 2 ? flattened<uint16_t> : flattened<uint8_t>;
  return {PictureSize(picture), picture.sample_bytes,
          flatten(source, picture, ignore_alpha || picture.alpha == Alpha::doubtful)};
}

}  // namespace

bool is_picture(std::string_view start) {
  const MakeDecoder format = format_of(start);
  return format == netpbm_decoder ? has_netpbm_header(start) : format != nullptr;
}

PictureSize inspect_picture(const std::string& source, std::string_view file) {
  const auto decoder = open(source, file);
  PictureSize size = decoder->size();
  if (swaps_axes(decoder->orientation())) std::swap(size.height, size.width);
  return size;
}

Picture decode_picture(const std::string& source, std::string_view file,
                       const PictureOptions& options) {
  const auto decoder = open(source, file);
  if (options.as_labels && !file.starts_with(png_mark)) {
    throw FileError(source + " is not a PNG file, as a mask has to be.");
  }
  const int orientation = decoder->orientation();
  const Picture stored = opaque(source, decoder->decode(options), options.ignore_alpha);
  return turned_upright(source, stored, orientation);
}

// Not mapped, because each unmapping interrupts all of a loader's threads.
Bytes read_picture_file(const std::string& path) {
  const core::InputFile file(path);
  const core::FileVersion version(file);
  checked_format(path, file.start(telling_bytes), file.size());
  return make_bytes(path, file.size(), [&](std::span<char> bytes) {
    file.read(0, std::as_writable_bytes(bytes));
    version.check(file);
  });
}

}  // namespace ferry
