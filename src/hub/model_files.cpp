#include <fmt/format.h>

#include <atomic>
#include <set>

#include "base/printable.hpp"
#include "ferry/hub.hpp"
#include "hub/download.hpp"
#include "hub/names.hpp"
#include "platform/environment.hpp"
#include "platform/files.hpp"
#include "platform/forks.hpp"

namespace ferry {

namespace fs = std::filesystem;

/// One commit of a model, in the cache and perhaps on a server.
class ModelFiles::Snapshot {
 public:
  Snapshot(std::string model, FetchOptions options, const hub::Settings& settings)
      : model_(std::move(model)), options_(std::move(options)), cache_(settings.cache, model_) {
    const std::optional<std::string> cached = cache_.commit_of(options_.revision);
    if (settings.is_offline) {
      why_offline_ = "HF_HUB_OFFLINE is set";
    } else {
      connect(settings, cached);
    }
    if (remote_) {
      hub::make_folder(folder());
      return;
    }
    if (!cached) {
      throw FileError(fmt::format(
          "There is no folder {}, and revision {} of that model is not in the cache, {}. It cannot "
          "be fetched: {}.",
          model_, options_.revision, settings.cache.string(), why_offline_));
    }
    commit_ = *cached;
  }

  fs::path folder() const { return cache_.snapshot(commit_); }

  std::optional<std::string> find(const std::string& file, bool is_needed) {
    const fs::path path = folder() / file;
    if (core::is_file(path) || (!is_known_absent(file) && fetch(file, is_needed))) {
      // Only now, so that a first download that fails leaves the revision's last snapshot in use.
      if (remote_ && !has_noted_commit_.exchange(true))
        cache_.note_commit(options_.revision, commit_);
      return path;
    }
    if (!is_needed) return std::nullopt;
    throw FileError(fmt::format("The model {} has no file {} in revision {}.", model_, file,
                                options_.revision));
  }

 private:
  /// Whatever keeps the server from naming a commit, a cached one will do.
  void connect(const hub::Settings& settings, const std::optional<std::string>& cached) {
    try {
      remote_.emplace(settings, model_, options_.revision);
      commit_ = cached == options_.revision ? *cached : remote_->commit(cached.has_value());
      return;
    } catch (const hub::Unreachable& failure) {
      why_offline_ = failure.what();
    } catch (const FileError& refusal) {
      if (!cached) throw;
      why_offline_ = refusal.what();
      if (why_offline_.ends_with('.')) why_offline_.pop_back();
    }
    remote_.reset();
  }

  bool is_known_absent(const std::string& file) {
    const core::Lock lock(mutex_);
    return absent_.contains(file) || cache_.is_known_absent(commit_, file);
  }

  /// False if there is no such file.
  bool fetch(const std::string& file, bool is_needed) {
    if (!remote_) {
      const std::string remark = fmt::format(
          "{} of {} is not in the cache, and cannot be fetched: {}.", file, model_, why_offline_);
      if (is_needed) throw FileError(remark);
      // Another program may have cached only the files that it reads.
      core::warn_once("going on as if there were none: " + remark);
      return false;
    }
    try {
      const hub::Lookup found = remote_->look_up(commit_, file);
      if (found.file) {
        hub::fetch({commit_, file, *found.file, options_.on_progress}, *remote_, cache_);
        return true;
      }
      if (found.is_absent_for_good) cache_.note_absent(commit_, file);
    } catch (const hub::Unreachable& failure) {
      throw FileError(fmt::format("Cannot fetch {} of {}: {}.", file, model_, failure.what()));
    }
    const core::Lock lock(mutex_);
    absent_.insert(file);
    return false;
  }

  const std::string model_;
  const FetchOptions options_;
  const hub::Cache cache_;
  std::string commit_;
  std::optional<hub::Remote> remote_;
  std::string why_offline_;  ///< If there is no remote.

  std::atomic<bool> has_noted_commit_ = false;
  std::mutex mutex_;
  std::set<std::string> absent_;
};

namespace {

void check_file_name(const std::string& file, const std::string& folder) {
  if (hub::is_inner_path(file)) return;
  throw FileError(fmt::format("{} is not the name of a file inside {}.", hub::shown(file), folder));
}

}  // namespace

ModelFiles::ModelFiles(const std::string& folder_or_name, const FetchOptions& options)
    : folder_(folder_or_name) {
  if (core::is_folder(folder_)) return;
  if (core::is_file(folder_)) {
    throw FileError(fmt::format("{} is a file. Give the model's folder, or its name on the hub.",
                                core::printable(folder_)));
  }
  if (!hub::is_model_name(folder_or_name)) {
    throw FileError(fmt::format(
        "There is no folder {}. Nor is that a model's name, which is as in OWNER/MODEL.",
        hub::shown(folder_or_name)));
  }
  if (!hub::is_inner_path(options.revision)) {
    throw FileError(fmt::format("{} is not the name of a branch, tag or commit.",
                                hub::shown(options.revision)));
  }
  snapshot_ = std::make_shared<Snapshot>(folder_or_name, options, hub::settings_from_environment());
  folder_ = snapshot_->folder();
}

const std::string& ModelFiles::folder() const { return folder_; }

std::optional<std::string> ModelFiles::find(const std::string& file) const {
  check_file_name(file, folder_);
  if (snapshot_ != nullptr) return snapshot_->find(file, false);
  const fs::path path = fs::path(folder_) / file;
  return core::is_file(path) ? std::optional<std::string>(path) : std::nullopt;
}

std::string ModelFiles::path(const std::string& file) const {
  check_file_name(file, folder_);
  if (auto found = snapshot_ != nullptr ? snapshot_->find(file, true) : find(file)) return *found;
  throw FileError(fmt::format("The model in {} has no file {}.", core::printable(folder_), file));
}

}  // namespace ferry
