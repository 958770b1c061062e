#include "hub/download.hpp"

#include "base/format.hpp"
#include "hub/names.hpp"
#include "platform/files.hpp"
#include "platform/growing_file.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::hub {
namespace {

namespace fs = std::filesystem;

/// Nothing if there is no such file.
std::optional<int64_t> size_on_disk(const fs::path& path) {
  std::error_code absent;
  const auto size = static_cast<int64_t>(fs::file_size(path, absent));
  return absent ? std::nullopt : std::optional(size);
}

/// The ETag of a large file is its SHA-256, and that of a small one is git's name for it.
std::optional<core::HashKind> hash_in(const std::string& etag) {
  if (is_hexadecimal(etag, 64)) return core::HashKind::sha256;
  if (is_hexadecimal(etag, 40)) return core::HashKind::sha1;
  return std::nullopt;
}

/// Of what is on the disk, since some of that may have come from another process.
std::string hash_of(const std::string& path, core::HashKind kind, core::CurlLibrary& library) {
  const core::InputFile file(path);
  const std::unique_ptr<core::Hasher> hasher = library.hasher(kind);
  if (kind == core::HashKind::sha1) hasher->add(fmt::format("blob {}", file.size()) + '\0');
  constexpr int64_t most_at_once = 1 << 20;
  std::string bytes;
  for (int64_t at = 0; at < file.size(); at += most_at_once) {
    bytes.resize(std::min(most_at_once, file.size() - at));
    file.read(at, std::as_writable_bytes(std::span(bytes)));
    hasher->add(bytes);
  }
  return hasher->finish();
}

/// The writing of one blob, whose lock is held.
class Transfer {
 public:
  Transfer(const Download& download, Remote& remote, const std::string& partial)
      : download_(download), remote_(remote), size_(download.file.size), file_(partial) {}

  void complete_as(const fs::path& blob) {
    if (size_ && file_.size() > *size_) file_.clear();
    require_room(blob.parent_path());
    const bool is_resumed = file_.size() > 0;
    std::string fault = receive_and_check();
    // The fault may lie in what an earlier download left.
    if (!fault.empty() && is_resumed) fault = receive_and_check();
    if (!fault.empty()) refuse(fault);
    file_.finish_as(blob);
  }

 private:
  [[noreturn]] void refuse(const std::string& fault) {
    std::error_code ignored;
    fs::remove(file_.path(), ignored);
    throw Unreachable(fmt::format("the download is corrupt, and was thrown away: {}", fault));
  }

  void require_room(const fs::path& folder) const {
    std::error_code unknown;
    const fs::space_info space = fs::space(folder, unknown);
    const int64_t needed = size_.value_or(0) - file_.size();
    // Some network file systems report no capacity at all.
    if (unknown || space.capacity == 0 || needed <= 0 || needed <= space.available) return;
    throw FileError(fmt::format(
        "{} needs {} more, and {} has {} free. Make room, or set HF_HOME to another disk.",
        download_.name, core::format_bytes(needed), folder.string(),
        core::format_bytes(static_cast<int64_t>(space.available))));
  }

  /// Gives what is wrong with the file, which is then emptied.
  std::string receive_and_check() {
    receive();
    const std::string& etag = download_.file.etag;
    const std::optional<core::HashKind> kind = hash_in(etag);
    const std::string found = kind ? hash_of(file_.path(), *kind, remote_.library()) : etag;
    if (found == etag) return {};
    file_.clear();
    return fmt::format("its {} is {}, not {}",
                       kind == core::HashKind::sha1 ? "git SHA-1" : "SHA-256", found, etag);
  }

  /// A long download may lose its connection many times, so it goes on for as long as it gains.
  void receive() {
    constexpr int most_idle_tries = 2;
    // A server that gives a few bytes at a time would otherwise never be given up on.
    constexpr int64_t least_gain = 1 << 20;
    int64_t furthest = file_.size();
    report();
    for (int idle_tries = 0; file_.size() != size_;) {
      try {
        remote_.read(
            download_.commit, download_.name, file_.size(),
            [&](int64_t at, std::string_view bytes) { take(at, bytes); },
            [&] {
              if (since_report_.seconds() > 0.5) report();
            });
        if (!size_ || file_.size() == size_) return;
        throw Unreachable("the server sent no more");
      } catch (const Unreachable& failure) {
        idle_tries = file_.size() >= furthest + least_gain ? 0 : idle_tries + 1;
        furthest = std::max(furthest, file_.size());
        if (is_too_long_) refuse(fmt::format("it has more than its {} bytes", *size_));
        if (idle_tries < most_idle_tries) continue;
        if (file_.size() == 0) throw;
        throw Unreachable(fmt::format(
            "the download was cut short after {}{} bytes, from where another try will resume: {}",
            file_.size(), size_ ? fmt::format(" of {}", *size_) : "", failure.what()));
      }
    }
  }

  void take(int64_t position, std::string_view bytes) {
    if (position != file_.size()) file_.clear();
    is_too_long_ = size_ && position + std::ssize(bytes) > *size_;
    if (is_too_long_) throw Unreachable("the server sent too much");
    file_.append(bytes);
    report();
  }

  /// The report that says that all is there waits until the file has been checked.
  void report() {
    since_report_ = {};
    if (download_.on_progress && file_.size() != size_ && (size_ || file_.size() > 0))
      download_.on_progress({download_.name, file_.size(), size_.value_or(0)});
  }

  const Download& download_;
  Remote& remote_;
  const std::optional<int64_t> size_;
  core::GrowingFile file_;
  core::Stopwatch since_report_;
  bool is_too_long_ = false;
};

}  // namespace

void fetch(const Download& download, Remote& remote, const Cache& cache) {
  const auto& [etag, size] = download.file;
  const fs::path blob = cache.blob(etag);
  const std::string partial = blob.string() + ".incomplete";
  bool has_reported = false;
  const auto report = [&](int64_t bytes, int64_t total) {
    has_reported = true;
    if (download.on_progress) download.on_progress({download.name, bytes, total});
  };

  core::LockFile lock;
  cache.lock_blob(etag, lock, [&, total = size.value_or(0)] {
    report(std::clamp<int64_t>(total - 1, 0, size_on_disk(partial).value_or(0)), total);
  });
  const fs::path path = cache.snapshot(download.commit) / download.name;
  const std::optional<int64_t> present = size_on_disk(blob);
  if (!core::is_file(path) && (!present || (size && present != size))) {
    make_folder(blob.parent_path());
    Transfer(download, remote, partial).complete_as(blob);
    has_reported = true;
  }
  cache.link(etag, download.commit, download.name);
  lock.release();
  const int64_t whole = size_on_disk(path).value_or(0);
  if (has_reported) report(whole, whole);
}

}  // namespace ferry::hub
