#include "formats/picture.hpp"

#include <libexif/exif-data.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/format.hpp"
#include "base/mapping.hpp"
#include "base/memory.hpp"
#include "formats/picture_decoder.hpp"
#include "formats/wrong_format.hpp"

namespace ferry {
namespace {

constexpr int64_t most_pixels = int64_t{1} << 28;
constexpr int64_t longest_file = INT32_MAX;
constexpr int64_t telling_bytes = 64;

struct Format {
  std::string_view mark;
  std::unique_ptr<PictureDecoder> (*decoder)(const std::string&, std::string_view);
};

constexpr Format formats[] = {
    {"\xff\xd8\xff", jpeg_decoder}, {png_mark, png_decoder}, {"BM", bmp_decoder}};

const Format* format_of(std::string_view start) {
  const auto* found =
      std::ranges::find_if(formats, [&](const Format& f) { return start.starts_with(f.mark); });
  if (found == std::end(formats)) return nullptr;
  // Text can begin with BM too, as in a column of BMI, but has no zeros.
  const bool is_text = found->decoder == bmp_decoder &&
                       start.substr(0, telling_bytes).find('\0') == std::string_view::npos;
  return is_text ? nullptr : found;
}

const Format& checked_format(const std::string& source, std::string_view start, int64_t size) {
  const Format* format = format_of(start);
  if (format == nullptr) {
    throw wrong_format(source, "a JPEG, PNG or BMP picture", start.substr(0, telling_bytes));
  }
  if (size > longest_file) {
    throw FileError(fmt::format("{} is too large: a picture file has at most {} bytes, found {}.",
                                source, longest_file, size));
  }
  return *format;
}

std::unique_ptr<PictureDecoder> open(const std::string& source, std::string_view file) {
  auto decoder = checked_format(source, file, std::ssize(file)).decoder(source, file);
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

/// How to read the stored pixels so that they come out upright.
struct Turn {
  bool swaps_axes = false, from_bottom = false, from_right = false;
  bool operator==(const Turn&) const = default;
};

Turn turn_of(std::string_view exif) {
  if (exif.empty()) return {};
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (data == nullptr) throw core::out_of_host_memory();
  const std::string block = std::string(exif_mark) + std::string(exif);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return {};
  const int code = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return {.swaps_axes = code >= 5 && code <= 8,
          .from_bottom = code == 3 || code == 4 || code == 6 || code == 7,
          .from_right = code == 2 || code == 3 || code == 7 || code == 8};
}

Picture turned(const std::string& source, const Picture& stored, const Turn& turn) {
  const int64_t pixel = int64_t{stored.channels} * stored.sample_bytes, row = stored.width * pixel;
  const char* corner = stored.pixels.view.data() +
                       (turn.from_bottom ? (stored.height - 1) * row : 0) +
                       (turn.from_right ? row - pixel : 0);
  int64_t down = turn.from_bottom ? -row : row, across = turn.from_right ? -pixel : pixel;
  Picture upright = stored;
  if (turn.swaps_axes) {
    std::swap(down, across);
    std::swap(upright.height, upright.width);
  }
  upright.pixels = make_bytes(source, stored.pixels.size(), [&](std::span<char> result) {
    char* to = result.data();
    for (int64_t y = 0; y < upright.height; ++y) {
      for (int64_t x = 0; x < upright.width; ++x) {
        to = std::copy_n(corner + y * down + x * across, pixel, to);
      }
    }
  });
  return upright;
}

}  // namespace

bool is_picture(std::string_view start) { return format_of(start) != nullptr; }

PictureSize inspect_picture(const std::string& source, std::string_view file) {
  const auto decoder = open(source, file);
  PictureSize size = decoder->size();
  if (turn_of(decoder->exif()).swaps_axes) std::swap(size.height, size.width);
  return size;
}

Picture decode_picture(const std::string& source, std::string_view file,
                       const DecodeOptions& options) {
  const auto decoder = open(source, file);
  if (options.as_labels && !file.starts_with(png_mark)) {
    throw FileError(source + " is not a PNG file, as a mask has to be.");
  }
  const Turn turn = turn_of(decoder->exif());
  const Picture stored = decoder->decode(options);
  return turn == Turn{} ? stored : turned(source, stored, turn);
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
