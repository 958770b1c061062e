#pragma once

#include "ferry/hub.hpp"
#include "hub/cache.hpp"
#include "hub/remote.hpp"

namespace ferry::hub {

struct Download {
  std::string commit, name;
  RemoteFile file;
  std::function<void(const FetchProgress&)> on_progress;
};

/// Puts the file in its snapshot, whole and checked, or throws. Bytes that may be sound are kept in
/// blobs/ETAG.incomplete, from where the next call resumes.
void fetch(const Download& download, Remote& remote, const Cache& cache);

}  // namespace ferry::hub
