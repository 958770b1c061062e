#include "platform/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "ferry/error.hpp"
#include "platform/temporaries.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* verb, const std::string& path, const std::string& reason) {
  throw FileError(fmt::format("Cannot {} {}: {}.", verb, path, reason));
}

const char* why_not_regular(const struct stat& status) {
  return S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file";
}

/// Links stay links, and what they lead to is replaced, or made if it is not there yet.
fs::path target_of(const std::string& path) {
  constexpr int most_links = 40;
  fs::path target = path;
  for (int links = 0; links <= most_links; ++links) {
    std::error_code is_no_link;
    const fs::path next = fs::read_symlink(target, is_no_link);
    if (is_no_link) return target;
    target = target.parent_path() / next;
  }
  fail("write", path, std::strerror(ELOOP));
}

/// The owner, group, permissions and extended attributes, among which is any access control list.
/// Each may fail: the user may have no right to give a file away, or the file system no such thing.
void copy_attributes(const fs::path& from, const struct stat& status, int to) {
  if (::fchown(to, status.st_uid, status.st_gid) != 0) {
    [[maybe_unused]] const int ignored = ::fchown(to, -1, status.st_gid);
  }
  std::string names(std::max<ssize_t>(::listxattr(from.c_str(), nullptr, 0), 0), '\0');
  names.resize(std::clamp<ssize_t>(::listxattr(from.c_str(), names.data(), names.size()), 0,
                                   std::ssize(names)));
  constexpr const char* access_list = "system.posix_acl_access";
  ::fremovexattr(to, access_list);  // The folder may have given it one that the old file lacks.
  for (size_t at = 0; at < names.size(); at += std::strlen(&names[at]) + 1) {
    const std::string_view name = &names[at];
    // The system's other attributes, such as signatures, speak of the old contents.
    if (name != access_list && !name.starts_with("user.")) continue;
    std::string value(XATTR_SIZE_MAX, '\0');
    const ssize_t size = ::getxattr(from.c_str(), name.data(), value.data(), value.size());
    if (size >= 0) ::fsetxattr(to, name.data(), value.data(), size, 0);
  }
  ::fchmod(to, status.st_mode & 0777);
}

/// A new file beside the one it will replace, because only a rename within a file system is
/// atomic. It is removed again unless it is committed.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : path_(path), target_(target_of(path)) {
    struct stat old {};
    const bool exists = ::stat(target_.c_str(), &old) == 0;
    check(exists || errno == ENOENT);
    if (exists && !S_ISREG(old.st_mode)) fail("write", path, why_not_regular(old));
    // A rename asks only for the right to write to the folder.
    if (exists && is_read_only(target_)) fail("write", path, "it is read-only");

    // Absolute, since another thread may change the working folder before the rename.
    std::error_code error;
    target_ = fs::absolute(target_, error);
    if (error) fail("write", path, error.message());
    remove_abandoned_temporaries(target_.parent_path());
    descriptor_ = open_temporary(target_.parent_path(), exists ? 0600 : 0666, temporary_);
    check(descriptor_ >= 0);
    if (exists) copy_attributes(target_, old, descriptor_);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  ~Replacement() {
    if (!committed_) ::unlink(temporary_.c_str());
    ::close(descriptor_);
  }

  void write(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
      check(written >= 0);
      bytes = bytes.subspan(written);
    }
  }

  void commit() {
    // Without this, a power cut could leave the new name on contents that never reached the disk.
    check(::fsync(descriptor_) == 0);
    check(::rename(temporary_.c_str(), target_.c_str()) == 0);
    committed_ = true;
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) fail("write", path_, std::strerror(errno));
  }

  std::string path_;
  fs::path target_, temporary_;
  int descriptor_ = -1;
  bool committed_ = false;
};

}  // namespace

// O_NONBLOCK keeps a pipe from blocking before it is refused, and does nothing to a regular file.
InputFile::InputFile(std::string path)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("read", path_, std::strerror(errno));
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail("read", path_, why_not_regular(status));
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(::pread(descriptor_, bytes.data(), bytes.size(), offset));
    if (got < 0) fail("read", path_, std::strerror(errno));
    if (got == 0) fail("read", path_, fmt::format("it is cut short at byte {}", offset));
    offset += got;
    bytes = bytes.subspan(got);
  }
}

std::string InputFile::start(int64_t most) const {
  std::string bytes(std::min(size_, most), '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

bool is_file(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent);
}

bool is_folder(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::is_directory(path, absent);
}

bool is_read_only(const std::string& path) {
  return ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES;
}

void replace_file(const std::string& path, const std::function<void(const WriteBytes&)>& produce) {
  Replacement file(path);
  produce([&](std::span<const std::byte> bytes) { file.write(bytes); });
  file.commit();
}

std::vector<fs::path> entries_of(const fs::path& folder, std::string_view prefix) {
  std::vector<fs::path> entries;
  std::error_code unreadable;
  for (fs::directory_iterator at(folder, unreadable), end; at != end; at.increment(unreadable)) {
    if (at->path().filename().native().starts_with(prefix)) entries.push_back(at->path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

std::string file_stamp(const std::string& path) {
  struct stat file = {};
  stat(path.c_str(), &file);
  return fmt::format("{} {} {}.{}", file.st_ino, file.st_size, file.st_mtim.tv_sec,
                     file.st_mtim.tv_nsec);
}

void remove_empty_folder(const std::string& path) noexcept { ::rmdir(path.c_str()); }

}  // namespace ferry::core
