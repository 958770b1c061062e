#include "data/files/folders.hpp"

#include <algorithm>
#include <filesystem>

#include "base/format.hpp"
#include "base/printable.hpp"
#include "io/images/picture.hpp"
#include "io/text.hpp"
#include "platform/environment.hpp"

namespace ferry {
namespace {

namespace fs = std::filesystem;

bool is_among(const std::string& word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Windows and macOS leave these behind, and hide them by other means than a dot.
bool is_hidden(const std::string& name) {
  return name.starts_with('.') ||
         is_among(name, {"__MACOSX", "Thumbs.db", "desktop.ini", "Icon\r"});
}

/// A file that is named as a picture counts as one, so that it is refused and not passed over.
bool holds_picture(const Entry& file) {
  if (has_picture_extension(file.name)) return true;
  // Cameras' raw files and maps' overviews are TIFF files whose first page is a small copy.
  if (is_among(file.extension(), {".dng", ".nef", ".nrw", ".cr2", ".arw", ".sr2", ".pef", ".srw",
                                  ".3fr", ".erf", ".iiq", ".ovr"})) {
    return false;
  }
  return core::is_file(file.path) && is_picture(core::InputFile(file.path).start(64));
}

}  // namespace

std::string Entry::extension() const { return lower_case(fs::path(name).extension().string()); }

std::string Entry::stem() const { return lower_case(fs::path(name).stem().string()); }

bool has_picture_extension(const std::string& name) {
  return is_among(Entry{.name = name}.extension(),
                  {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff",
                   ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".heic", ".heif", ".avif", ".jxl"});
}

std::string folder_of(const std::string& path) {
  const fs::path parent = fs::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

std::vector<Entry> list_folder(const std::string& folder) {
  std::vector<Entry> entries;
  try {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      std::string name = entry.path().filename();
      std::error_code broken_link;
      if (is_hidden(name)) continue;
      entries.push_back({std::move(name), entry.path(), entry.is_directory(broken_link)});
    }
  } catch (const fs::filesystem_error& error) {
    throw FileError(fmt::format("Cannot read the folder {}: {}.", folder, error.code().message()));
  }
  std::ranges::sort(entries, {}, &Entry::name);
  return entries;
}

int64_t PictureSearch::add_folder(const std::string& folder) {
  const std::vector<Entry> entries = list_folder(folder);
  for (const std::string& outer : open_folders_) {
    std::error_code gone;
    if (!fs::equivalent(outer, folder, gone)) continue;
    throw FileError(fmt::format("{} leads back to {}. Remove the link.", folder, outer));
  }
  open_folders_.push_back(folder);
  const int64_t before = std::ssize(pictures_);
  for (const Entry& entry : entries) {
    if (entry.is_folder) {
      add_folder(entry.path);
    } else if (holds_picture(entry)) {
      pictures_.push_back(entry.path);
    } else if (others_++ == 0) {
      first_other_ = entry.path;
    }
  }
  open_folders_.pop_back();
  return std::ssize(pictures_) - before;
}

std::vector<std::string> PictureSearch::finish() {
  if (others_ > 0) {
    core::warn_once(fmt::format("passing over files that are not pictures: {}{}.",
                                core::printable(first_other_),
                                others_ > 1 ? fmt::format(" and {} more", others_ - 1) : ""));
  }
  return std::move(pictures_);
}

}  // namespace ferry
