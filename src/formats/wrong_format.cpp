#include "formats/wrong_format.hpp"

#include <fmt/format.h>

#include <vector>

namespace ferry {
namespace {

std::string looks_like(std::string_view start) {
  if (start.empty()) return "it is empty";
  if (start.starts_with("PK\3\4")) return "it looks like a zip archive, as .zip and .pt files are";
  if (start.starts_with("\x1f\x8b")) return "it holds gzipped data; unpack it first";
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
