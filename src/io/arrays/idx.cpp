// An IDX file is two zero bytes, a type code, the number of axes, a 32-bit size for each axis, and
// the elements in row-major order. All numbers are big-endian.

#include "io/arrays/idx.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "base/format.hpp"
#include "io/bytes.hpp"
#include "io/gzip.hpp"
#include "io/wrong_format.hpp"
#include "platform/files.hpp"
#include "platform/limits/memory.hpp"
#include "platform/mapping.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Header {
  DType dtype;
  Shape shape;
};

std::optional<DType> dtype_for(char code) {
  switch (code) {
    case 0x08: return DType::u8;
    case 0x09: return DType::i8;
    case 0x0B: return DType::i16;
    case 0x0C: return DType::i32;
    case 0x0D: return DType::f32;
    case 0x0E: return DType::f64;
    default: return std::nullopt;
  }
}

Header read_header(FileContents& contents, const std::string& path) {
  const auto read_text = [&](size_t length) {
    std::string text(length, '\0');
    text.resize(contents.read(std::as_writable_bytes(std::span(text))));
    return text;
  };
  const auto cut_short = [&] {
    return FileError(path + " is cut short: its header is incomplete.");
  };

  const std::string magic = read_text(4);
  const bool starts_well = !magic.empty() && magic.find_first_not_of('\0') >= 2;
  if (starts_well && magic.size() < 4) throw cut_short();
  const std::optional<DType> dtype = starts_well ? dtype_for(magic[2]) : std::nullopt;
  if (!dtype.has_value()) throw wrong_format(path, "an IDX file", magic + read_text(60));

  Header header = {.dtype = *dtype};
  for (int axis = 0; axis < static_cast<uint8_t>(magic[3]); ++axis) {
    uint32_t size = 0;
    if (contents.read(std::as_writable_bytes(std::span(&size, 1))) < sizeof size) throw cut_short();
    header.shape.push_back(from_big_endian(size));
  }
  return header;
}

void reverse_each(std::span<std::byte> bytes, int width) {
  for (auto element = bytes.begin(); element != bytes.end(); element += width) {
    std::reverse(element, element + width);
  }
}

Tensor read_array(FileContents& contents, const std::string& path) {
  const Header header = read_header(contents, path);
  const int64_t needed = header.shape.elements() * size_of(header.dtype);
  const auto mismatch = [&](const char* fault, const std::string& found) {
    return FileError(fmt::format("{} is {}: {} {} needs {} bytes after the header, found {}.", path,
                                 fault, header.dtype, header.shape, needed, found));
  };
  if (const int64_t left = contents.most_left(); needed > left) {
    throw mismatch("cut short", fmt::format("{}{}", contents.is_plain() ? "" : "at most ", left));
  }
  check_memory(path, needed);
  Tensor array = host_tensor(header.dtype, header.shape, [&](std::span<std::byte> bytes) {
    const size_t found = contents.read(bytes);
    if (found < bytes.size()) throw mismatch("cut short", std::to_string(found));
    if (size_of(header.dtype) > 1) reverse_each(bytes, size_of(header.dtype));
  });
  // Reading past the end also makes zlib verify the checksum.
  std::byte extra[1];
  if (contents.read(extra) > 0) throw mismatch("too long", "more");
  return array;
}

}  // namespace

Tensor read_idx(const std::string& path) {
  FileContents contents(path);
  try {
    return read_array(contents, path);
  } catch (const ShapeError& error) {
    throw FileError(fmt::format("{} has an impossible header. {}", path, error.what()));
  }
}

}  // namespace ferry
