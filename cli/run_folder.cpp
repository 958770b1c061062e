#include "run_folder.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <vector>

#include "base/environment.hpp"
#include "ferry/saving.hpp"

namespace ferry::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* model_file = "model.safetensors";

FileError unusable(const fs::path& folder, const std::string& reason) {
  return FileError(fmt::format("Cannot save the model in {}: {}. Name another folder with --out.",
                               folder.string(), reason));
}

/// Is there anything of that name, even a broken link?
bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

/// Tries it and tidies up, because permissions alone do not tell: root passes every check of them.
void check_writable(const fs::path& folder) {
  std::vector<fs::path> missing;
  for (fs::path path = folder; !path.empty() && !is_taken(path); path = path.parent_path()) {
    missing.push_back(path);
  }
  std::error_code error;
  fs::create_directories(folder, error);
  std::string trial = folder / ".ferry-XXXXXX";
  if (!error && ::mkdtemp(trial.data()) == nullptr) error.assign(errno, std::generic_category());
  if (!error) ::rmdir(trial.c_str());
  for (const fs::path& path : missing) ::rmdir(path.c_str());
  if (error) throw unusable(folder, error.message());
}

/// Making the folder is what claims it, so runs that end together get different ones.
fs::path make_numbered(const fs::path& stem) {
  fs::create_directories(stem.parent_path());
  for (int number = 1;; ++number) {
    fs::path folder = fmt::format("{}-{}", stem.string(), number);
    if (!is_taken(folder) && fs::create_directory(folder)) return folder;
  }
}

}  // namespace

RunFolder RunFolder::named(const std::string& folder, bool overwrite) {
  check_writable(folder);
  const fs::path file = fs::path(folder) / model_file;
  if (is_taken(file) && !fs::is_regular_file(file)) {
    throw unusable(folder, fmt::format("its {} is not a file", model_file));
  }
  if (is_taken(file) && !overwrite) {
    throw FileError(fmt::format(
        "{} exists already. Name another folder with --out, or replace it with --overwrite.",
        file.string()));
  }
  return {folder, overwrite ? Policy::overwrite : Policy::keep_other_runs};
}

RunFolder RunFolder::numbered(const std::string& stem) {
  check_writable(fs::path(stem).parent_path());
  return {stem, Policy::number};
}

std::string RunFolder::save(const Chain& model) const {
  fs::path folder = path_;
  if (policy_ == Policy::number) {
    folder = make_numbered(path_);
  } else if (policy_ == Policy::keep_other_runs && is_taken(path_ / model_file)) {
    folder = make_numbered(path_ / "run");
    core::warn_once(
        fmt::format("Another run has saved its model in {} meanwhile; this one uses {}.",
                    path_.string(), folder.string()));
  }
  fs::create_directories(folder);
  std::string file = folder / model_file;
  ferry::save(model, file);
  return file;
}

}  // namespace ferry::cli
