#include "base/disk_cache.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <random>
#include <tuple>
#include <vector>

#include "ferry/error.hpp"
#include "platform/environment.hpp"
#include "platform/files.hpp"
#include "platform/forks.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;

constexpr size_t digest_size = 16;

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes));
}

std::mutex choice_mutex;

/// Never destroyed, since other static objects may use ferry from their destructors.
fs::path& chosen_folder() {
  static auto& folder = *new fs::path;
  return folder;
}

/// Empty if neither the program nor the environment gives the cache a place.
fs::path entry_path(std::string_view topic, std::string_view key) {
  if (const Lock lock(choice_mutex); !chosen_folder().empty()) {
    return chosen_folder() / topic / digest(key);
  }
  constexpr std::pair<const char*, const char*> places[] = {
      {"FERRY_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "ferry"}, {"HOME", ".cache/ferry"}};
  for (const auto& [variable, below] : places) {
    const fs::path root = environment(variable);
    if (!root.empty()) return root / below / topic / digest(key);
  }
  return {};
}

/// An entry is a digest of the rest, this heading, and the value.
std::string heading(std::string_view key) { return fmt::format(" {} {}", key.size(), key); }

size_t bytes_on_disk(size_t file_size) { return std::max<size_t>(file_size, 4096); }

void evict_down_to(const fs::path& folder, size_t most_bytes) {
  std::vector<std::tuple<fs::file_time_type, size_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.size() != digest_size || name.find_first_not_of("0123456789abcdef") != name.npos)
      continue;
    std::error_code gone;
    const size_t size = file->file_size(gone);
    if (!gone) entries.emplace_back(file->last_write_time(gone), bytes_on_disk(size), file->path());
  }
  std::sort(entries.rbegin(), entries.rend());
  size_t total = 0;
  for (const auto& [used, bytes, path] : entries) {
    total += bytes;
    if (total > most_bytes) fs::remove(path, error);
  }
}

}  // namespace

void set_cache_folder(const std::string& folder) {
  const Lock lock(choice_mutex);
  chosen_folder() = folder.empty() ? fs::path() : fs::absolute(folder);
}

std::optional<std::string> read_cache(std::string_view topic, std::string_view key) {
  const fs::path path = entry_path(topic, key);
  std::error_code missing;
  const auto size = fs::file_size(path, missing);
  constexpr size_t largest_entry = 256 << 20;
  if (missing || size < digest_size || size > largest_entry) return {};
  std::string entry(size, '\0');
  std::ifstream(path, std::ios::binary).read(entry.data(), std::ssize(entry));

  const std::string_view rest = std::string_view(entry).substr(digest_size);
  const std::string expected = heading(key);
  if (!entry.starts_with(digest(rest)) || !rest.starts_with(expected)) return {};
  fs::last_write_time(path, fs::file_time_type::clock::now(), missing);
  return std::string(rest.substr(expected.size()));
}

void write_cache(std::string_view topic, std::string_view key, std::string_view value,
                 size_t most_bytes) {
  const fs::path path = entry_path(topic, key);
  if (path.empty()) return;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  std::string entry = heading(key).append(value);
  entry.insert(0, digest(entry));
  try {
    replace_file(path, [&](const WriteBytes& write) { write(std::as_bytes(std::span(entry))); });
  } catch (const FileError& error) {
    log_line("cache", error.what());
  }
  // Listing the folder is slow, so it is done once for each sixteenth of the limit that is written.
  // Leaving that to chance needs no count that all processes share.
  if (std::random_device()() % most_bytes < 16 * bytes_on_disk(entry.size())) {
    evict_down_to(path.parent_path(), most_bytes);
  }
}

}  // namespace ferry::core
