#include "io/images/orientation.hpp"

#include <libexif/exif-data.h>

#include <algorithm>
#include <optional>

#include "platform/limits/memory.hpp"

namespace ferry {
namespace {

/// The standard asks for a short, but writers use other types too.
int whole_number(const ExifEntry& entry, ExifByteOrder order) {
  if (entry.size < exif_format_get_size(entry.format)) return 0;
  switch (entry.format) {
    case EXIF_FORMAT_SHORT:
    case EXIF_FORMAT_SSHORT: return exif_get_short(entry.data, order);
    case EXIF_FORMAT_LONG:
    case EXIF_FORMAT_SLONG: return exif_get_slong(entry.data, order);
    case EXIF_FORMAT_BYTE:
    case EXIF_FORMAT_SBYTE: return entry.data[0];
    case EXIF_FORMAT_RATIONAL:
    case EXIF_FORMAT_SRATIONAL: {
      const auto [above, below] = exif_get_rational(entry.data, order);
      return below != 0 && above % below == 0 ? static_cast<int>(above / below) : 0;
    }
    default: return 0;
  }
}

std::optional<int> in_exif(std::string_view exif) {
  while (exif.starts_with(exif_mark)) exif.remove_prefix(exif_mark.size());
  if (exif.empty()) return {};
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (data == nullptr) throw core::out_of_host_memory();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  const std::string block = std::string(exif_mark) + std::string(exif);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr) return {};
  return whole_number(*entry, exif_data_get_byte_order(data.get()));
}

/// It is an attribute or an element.
int in_xmp(std::string_view xmp) {
  constexpr std::string_view name = "tiff:Orientation";
  for (size_t at = xmp.find(name); at != std::string_view::npos; at = xmp.find(name, at + 1)) {
    const std::string_view rest = xmp.substr(at + name.size());
    for (const std::string_view opening : {"=\"", "='", ">"}) {
      if (!rest.starts_with(opening) || rest.size() == opening.size()) continue;
      if (const char digit = rest[opening.size()]; digit >= '0' && digit <= '9') return digit - '0';
    }
  }
  return 1;
}

}  // namespace

int orientation_in(std::string_view exif, std::string_view xmp) {
  const std::optional<int> found = in_exif(exif);
  return found ? *found : in_xmp(xmp);
}

bool swaps_axes(int orientation) { return orientation >= 5 && orientation <= 8; }

Picture turned_upright(const std::string& source, const Picture& stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const auto is_among = [&](std::initializer_list<int> codes) {
    return std::ranges::find(codes, orientation) != codes.end();
  };
  const bool from_bottom = is_among({3, 4, 6, 7}), from_right = is_among({2, 3, 7, 8});
  const int64_t pixel = int64_t{stored.channels} * stored.sample_bytes, row = stored.width * pixel;
  const char* corner = stored.pixels.view.data() + (from_bottom ? (stored.height - 1) * row : 0) +
                       (from_right ? row - pixel : 0);
  int64_t down = from_bottom ? -row : row, across = from_right ? -pixel : pixel;
  Picture upright = stored;
  if (swaps_axes(orientation)) {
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

}  // namespace ferry
