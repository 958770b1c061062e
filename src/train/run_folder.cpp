#include "train/run_folder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "descriptions/networks.hpp"
#include "ferry/error.hpp"
#include "ferry/saving.hpp"
#include "io/text_file.hpp"
#include "platform/files.hpp"
#include "platform/patterns.hpp"
#include "saving/adapters.hpp"

namespace ferry::runs {
namespace {

namespace fs = std::filesystem;

constexpr const char* runs = "runs";
constexpr const char* lock_file = ".ferry.lock";

FileError unusable(const std::string& folder, const std::string& reason) {
  return FileError(fmt::format("Cannot save the run in {}: {}. Name another folder with --out.",
                               folder, reason));
}

/// Is there anything of that name, even a broken link?
bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

/// The folder and its parents, as far as they do not exist.
std::vector<std::string> missing_folders(const fs::path& folder) {
  std::vector<std::string> missing;
  for (fs::path path = folder; !path.empty() && !is_taken(path); path = path.parent_path()) {
    missing.push_back(path);
  }
  return missing;
}

}  // namespace

RunFolder::RunFolder(const std::string& folder, Earlier earlier)
    : RunFolder(folder, missing_folders(folder)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) throw unusable(folder_, error.message());
  lock();
  check(earlier);
}

RunFolder::~RunFolder() {
  std::error_code ignored;
  if (has_started_) fs::remove(path(started), ignored);
  lock_.release();
  for (const std::string& folder : made_) core::remove_empty_folder(folder);
}

std::unique_ptr<RunFolder> RunFolder::numbered(const std::string& name) {
  for (int number = 1;; ++number) {
    const std::string folder = fmt::format("{}/{}-{}", runs, name, number);
    std::vector<std::string> missing = missing_folders(folder);
    // Making the folder is what claims it, so runs that start together get different ones.
    std::error_code error;
    if (missing.empty() || (!fs::create_directories(folder, error) && !error)) continue;
    if (error) throw unusable(folder, error.message());
    auto claimed = std::make_unique<RunFolder>(folder, Earlier::refuse);
    claimed->made_ = std::move(missing);
    return claimed;
  }
}

std::vector<std::string> RunFolder::latest_first(const std::string& name) {
  std::multimap<fs::file_time_type, std::string, std::greater<>> by_time;
  std::error_code error;
  for (const fs::path& folder : fs::directory_iterator(runs, error)) {
    if (!core::matches_wildcards(folder.filename(), (name.empty() ? "*" : name) + "-[1-9]*"))
      continue;
    if (!is_taken(folder / checkpoint) && !is_taken(folder / started)) continue;
    // A file that is not there has the earliest time.
    const auto written = [&](const char* file) {
      return fs::last_write_time(folder / file, error);
    };
    by_time.emplace(std::max({written(checkpoint), written(started), written(lock_file)}), folder);
  }
  if (by_time.empty()) {
    throw FileError(
        fmt::format("There is no run to resume in {}/. Name its folder with --out.", runs));
  }
  std::vector<std::string> folders;
  folders.reserve(by_time.size());
  for (const auto& [time, folder] : by_time) folders.push_back(folder);
  return folders;
}

std::string RunFolder::model_at(const std::string& path) {
  const fs::path inside = fs::path(path) / model;
  return !path.empty() && is_taken(inside) ? inside.string() : path;
}

void RunFolder::start(const std::string& settings) {
  write(started, settings);
  has_started_ = true;
}

void RunFolder::take_over(std::initializer_list<const char*> stale) const {
  if (!has(started)) return;
  for (const char* file : stale) remove(file);
  remove(started);
}

void RunFolder::require_absent(std::initializer_list<const char*> files) const {
  for (const char* file : files) {
    if (has(file))
      throw unusable(folder_, fmt::format("its {} would be taken for the model's own", file));
  }
}

std::string RunFolder::path(const char* file) const { return fs::path(folder_) / file; }

bool RunFolder::has(const char* file) const { return is_taken(path(file)); }

void RunFolder::write(const char* file, const std::string& text) const {
  write_text_file(path(file), text);
}

void RunFolder::remove(const char* file) const { fs::remove(path(file)); }

// A cluster's file system may have no locks, which is no reason not to train.
void RunFolder::lock() {
  if (const auto refusal = lock_.take(path(lock_file))) {
    throw unusable(folder_, refusal->is_held ? "another run is using it" : refusal->reason);
  }
}

// Its weights have the name of a run's, and users keep a config.json of their own beside runs too.
bool RunFolder::holds_pretrained_model() const {
  if (!has("config.json")) return false;
  if (has("model.safetensors.index.json")) return true;
  try {
    return has(model) && !models::Blueprint::from(read_safetensors_metadata(path(model)), model);
  } catch (const FileError&) {
    // A checkpoint is there to replace a damaged model.
    return !has(checkpoint);
  }
}

void RunFolder::check(Earlier earlier) const {
  if (earlier == Earlier::resume && !has(checkpoint) && !has(started)) {
    throw FileError(fmt::format("There is no run to resume: {} does not exist.", path(checkpoint)));
  }
  if (holds_pretrained_model()) {
    throw FileError(fmt::format(
        "Cannot save the run in {}: it holds a pretrained model, which would be lost or hidden. {}",
        folder_,
        earlier == Earlier::resume ? "Move that model to a folder of its own."
                                   : "Name another folder with --out."));
  }
  for (const char* file : {model, checkpoint, metrics, report, adapter_config, adapter_weights}) {
    if (!has(file)) continue;
    if (!fs::is_regular_file(path(file))) {
      throw unusable(folder_, fmt::format("its {} is not a file", file));
    }
    if (earlier != Earlier::refuse) {
      // Otherwise it would be found after an epoch's work, with some of the files replaced.
      if (!core::is_read_only(path(file))) continue;
      throw unusable(folder_, fmt::format("its {} is read-only", file));
    }
    throw FileError(fmt::format(
        "{} exists already. Name another folder with --out, {}or replace it with --overwrite.",
        path(file), has(checkpoint) ? "continue that run with --resume, " : ""));
  }
}

}  // namespace ferry::runs
