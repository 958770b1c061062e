#include "base/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>

#include "ferry/error.hpp"

namespace ferry::core {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* verb, const std::string& path, const std::string& reason) {
  throw FileError(fmt::format("Cannot {} {}: {}.", verb, path, reason));
}

const char* why_not_regular(const struct stat& status) {
  return S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file";
}

/// A new file beside the one it will replace, because only a rename within a file system is
/// atomic. It is removed again unless it is committed.
class Replacement {
 public:
  explicit Replacement(const std::string& path) : path_(path) {
    // A link stays a link, and what it leads to is replaced.
    std::error_code error;
    target_ = fs::weakly_canonical(path, error);
    if (error) fail("write", path, error.message());
    struct stat old {};
    const bool exists = ::stat(target_.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) fail("write", path, why_not_regular(old));

    std::random_device entropy;
    temporary_ = target_.parent_path() / fmt::format(".ferry-{:08x}{:08x}", entropy(), entropy());
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    check(descriptor_ >= 0);
    // Some file systems have no permissions to keep, so this may fail.
    if (exists) ::fchmod(descriptor_, old.st_mode & 0777);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  ~Replacement() {
    ::close(descriptor_);
    if (!committed_) ::unlink(temporary_.c_str());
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

void replace_file(const std::string& path, const std::function<void(const WriteBytes&)>& produce) {
  Replacement file(path);
  produce([&](std::span<const std::byte> bytes) { file.write(bytes); });
  file.commit();
}

}  // namespace ferry::core
