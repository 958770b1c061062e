#pragma once

// One model on a server that speaks the hub's protocol.

#include <mutex>
#include <optional>

#include "ferry/error.hpp"
#include "hub/settings.hpp"
#include "plugins/curl_library.hpp"

namespace ferry::hub {

/// No answer came, or only a part of one, or the server has a passing fault. The message is a
/// clause, for the catcher to complete.
class Unreachable : public FileError {
 public:
  using FileError::FileError;
};

struct RemoteFile {
  std::string etag;  ///< Fit to name a blob.
  std::optional<int64_t> size;
};

struct Lookup {
  std::optional<RemoteFile> file;
  /// The server said that this very commit has no such file. A mirror's bare 404 may not last.
  bool is_absent_for_good = false;
};

/// Any thread may call it. Refusals are FileErrors that say what to do.
class Remote {
 public:
  /// Throws if libcurl cannot be used.
  Remote(Settings settings, std::string model, std::string revision);

  core::CurlLibrary& library() const { return library_; }

  /// What the revision stands for now. In a hurry it asks once, and does not wait long.
  std::string commit(bool is_in_hurry);
  Lookup look_up(const std::string& commit, const std::string& file);
  /// The file from `offset` on. `take` gets each piece with its position, which starts again from 0
  /// if the server cannot resume.
  void read(const std::string& commit, const std::string& file, int64_t offset,
            const std::function<void(int64_t, std::string_view)>& take,
            const std::function<void()>& on_wait);

 private:
  using Response = core::HttpResponse;
  /// Sees each response on the way, and says whether it is enough though it is a redirect.
  using Watcher = std::function<bool(const Response&)>;

  std::string url_of(const std::string& revision, const std::string& file) const;
  Response send(const core::HttpRequest& request);
  Response follow(core::HttpRequest request, const Watcher& is_enough = {});
  Response ask(const core::HttpRequest& request, bool is_in_hurry, const Watcher& is_enough);
  std::string commit_by_api(core::HttpRequest request);
  [[noreturn]] void refuse(const Response& response) const;
  [[noreturn]] void refuse_answer(const std::string& fault) const;

  const Settings settings_;
  const std::string model_, revision_;
  core::CurlLibrary& library_;
  const std::string origin_;

  std::mutex mutex_;
  std::unique_ptr<core::HttpClient> idle_client_;
  int forks_when_connected_ = 0;
};

}  // namespace ferry::hub
