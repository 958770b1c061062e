#pragma once

// Models' files from a folder, or from Hugging Face's hub by way of Hugging Face's own cache.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "ferry/error.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct FetchProgress {
  std::string file;
  /// `bytes` includes what an earlier download left. `total` is 0 while it is not known.
  int64_t bytes = 0, total = 0;
};

struct FetchOptions {
  /// A branch, a tag or a commit. It means nothing for a folder.
  std::string revision = "main";
  /// Called by the thread that fetches: as bytes arrive, about once a second while it waits for
  /// them, and last with `bytes == total`. A cached file causes no call. It may throw, to cancel.
  std::function<void(const FetchProgress&)> on_progress = {};
};

/// A folder as Hugging Face publishes one, or a model's name there. All the files of a name come
/// from one commit, which the constructor chooses. Any thread may call it. Failures are FileErrors.
class ModelFiles {
 public:
  explicit ModelFiles(const std::string& folder_or_name, const FetchOptions& options = {});

  /// The folder itself, or the snapshot's in the cache, which holds only what has been fetched.
  const std::string& folder() const;
  /// The path of a file such as "1_Pooling/config.json", fetched if need be; nothing if the model
  /// has no such file. Offline, the model has only what is cached, and a file that it may have
  /// had costs a warning.
  std::optional<std::string> find(const std::string& file) const;
  /// The same, or a FileError that names the file and the model.
  std::string path(const std::string& file) const;

 private:
  class Snapshot;

  std::string folder_;
  std::shared_ptr<Snapshot> snapshot_;  ///< Null for a folder.
};

}  // namespace ferry
FERRY_EXPORT_END
