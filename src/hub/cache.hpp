#pragma once

// One model's part of Hugging Face's cache:
//
//     models--OWNER--MODEL/blobs/ETAG               a file's contents
//                          snapshots/COMMIT/FILE    a relative link to them
//                          .no_exist/COMMIT/FILE    empty: the commit has no such file
//                          refs/REVISION            the commit, without a line's end
//     .locks/models--OWNER--MODEL/ETAG.lock         held by whoever writes the blob or links to it

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "platform/lock_file.hpp"

namespace ferry::hub {

/// With its parents. Throws FileError.
void make_folder(const std::filesystem::path& path);

/// All the names that it is given have been checked.
class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& model);

  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const std::string& etag) const;

  /// What the revision last stood for, if any of that is cached.
  std::optional<std::string> commit_of(const std::string& revision) const;
  bool is_known_absent(const std::string& commit, const std::string& file) const;

  // These two only save later requests, so they do nothing if the cache is read-only.
  void note_commit(const std::string& revision, const std::string& commit) const;
  void note_absent(const std::string& commit, const std::string& file) const;

  /// Calls `on_wait` about once a second while another holds the blob's lock.
  void lock_blob(const std::string& etag, core::LockFile& lock,
                 const std::function<void()>& on_wait) const;
  /// Makes the blob a file of the snapshot.
  void link(const std::string& etag, const std::string& commit, const std::string& file) const;

 private:
  std::filesystem::path folder_, locks_;
};

}  // namespace ferry::hub
