#include "platform/growing_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "ferry/error.hpp"

namespace ferry::core {

GrowingFile::GrowingFile(std::string path)
    : path_(std::move(path)),
      descriptor_(
          ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  check(descriptor_ >= 0);
  size_ = std::max<int64_t>(::lseek(descriptor_, 0, SEEK_END), 0);
}

GrowingFile::~GrowingFile() { ::close(descriptor_); }

void GrowingFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    check(written >= 0);
    size_ += written;
    bytes.remove_prefix(written);
  }
}

void GrowingFile::clear() {
  check(::ftruncate(descriptor_, 0) == 0);
  size_ = 0;
}

void GrowingFile::finish_as(const std::string& path) {
  check(::fsync(descriptor_) == 0 && ::rename(path_.c_str(), path.c_str()) == 0);
  path_ = path;
}

void GrowingFile::check(bool succeeded) const {
  if (!succeeded) throw FileError(fmt::format("Cannot write {}: {}.", path_, std::strerror(errno)));
}

}  // namespace ferry::core
