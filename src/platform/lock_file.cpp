#include "platform/lock_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

namespace ferry::core {

std::optional<LockFile::Refusal> LockFile::take(std::string path) {
  path_ = std::move(path);
  const int file = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0) return Refusal{.reason = std::strerror(errno)};
  const bool is_held = ::flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat status {};
  const bool was_just_held = ::fstat(file, &status) == 0 && status.st_nlink == 0;
  if (is_held || was_just_held) {
    ::close(file);
    return Refusal{.is_held = true};
  }
  descriptor_ = file;
  return std::nullopt;
}

void LockFile::release() noexcept {
  if (descriptor_ < 0) return;
  ::unlink(path_.c_str());
  ::close(std::exchange(descriptor_, -1));
}

}  // namespace ferry::core
