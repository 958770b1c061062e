#include "io/companion_file.hpp"

#include <algorithm>
#include <filesystem>

#include "base/format.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path result = fs::weakly_canonical(fs::absolute(path), error);
  if (error) throw FileError(fmt::format("Cannot read {}: {}.", path.string(), error.message()));
  return result;
}

}  // namespace

std::optional<std::string> companion_file(const std::string& path, std::string_view name) {
  const fs::path location = name;
  if (name.empty() || name.find('\0') != std::string_view::npos || location.is_absolute() ||
      std::ranges::count(location, fs::path("..")) > 0) {
    return {};
  }
  const fs::path folder = resolved(fs::absolute(path).parent_path());
  const fs::path file = resolved(folder / location);
  if (is_within(file, folder) || file.parent_path() == resolved(path).parent_path()) return file;
  return {};
}

}  // namespace ferry
