#include "io/wrong_format.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace ferry {
namespace {

constexpr struct {
  size_t at;
  std::string_view mark, name;
} other_pictures[] = {{0, "GIF8", "a GIF"},
                      {8, "WEBP", "a WebP picture"},
                      {0, "II*", "a TIFF"},
                      {0, {"MM\0*", 4}, "a TIFF"},
                      {4, "ftyp", "a HEIC or AVIF picture; convert it to JPEG or PNG"},
                      {4, "JXL ", "a JPEG XL picture; convert it to JPEG or PNG"},
                      {0, "\xff\x0a", "a JPEG XL picture; convert it to JPEG or PNG"}};

std::string looks_like(std::string_view start) {
  if (start.empty()) return "it is empty";
  if (start.starts_with("PK\3\4")) return "it looks like a zip archive, as .zip and .pt files are";
  if (start.starts_with("\x1f\x8b")) return "it holds gzipped data; unpack it first";
  for (const auto& [at, mark, name] : other_pictures) {
    if (start.substr(std::min(at, start.size())).starts_with(mark)) {
      return fmt::format("it looks like {}", name);
    }
  }
  if (start.starts_with("version https://")) {
    return "it looks like a Git LFS pointer; fetch the real file with git lfs pull";
  }
  const size_t text = start.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (text != std::string_view::npos && start[text] == '<') {
    return "it looks like HTML, as a failed download does";
  }
  const std::string_view first = start.substr(0, 8);
  return fmt::format("it starts with the bytes {:02x}",
                     fmt::join(std::vector<uint8_t>(first.begin(), first.end()), " "));
}

}  // namespace

FileError wrong_format(const std::string& path, std::string_view expected, std::string_view start) {
  return FileError(fmt::format("{} is not {}: {}.", path, expected, looks_like(start)));
}

}  // namespace ferry
