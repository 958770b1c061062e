#include "io/gzip.hpp"

#include <zlib.h>

#include <cerrno>
#include <cstring>

#include "base/format.hpp"
#include "ferry/error.hpp"
#include "io/bytes.hpp"
#include "platform/limits/memory.hpp"

namespace ferry {

FileContents::FileContents(const std::string& path)
    : file_(path), version_(file_), stream_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!stream_) throw FileError(fmt::format("Cannot read {}: {}.", path, std::strerror(errno)));
  gzbuffer(stream_.get(), 1 << 17);
}

size_t FileContents::read(std::span<std::byte> bytes) {
  const size_t count = gzfread(bytes.data(), 1, bytes.size(), stream_.get());
  version_.check(file_);
  int status = Z_OK;
  const char* reason = gzerror(stream_.get(), &status);  // It starts with the path.
  if (status == Z_BUF_ERROR) {
    throw FileError(fmt::format("{} is cut short: its gzip stream breaks off at byte {}.",
                                file_.path(), file_.size()));
  }
  if (status == Z_MEM_ERROR) throw core::out_of_host_memory();
  if (status == Z_DATA_ERROR) throw FileError(fmt::format("{}: it is corrupt.", reason));
  if (status != Z_OK) throw FileError(fmt::format("Cannot read {}.", reason));
  return count;
}

std::string FileContents::take(size_t most) {
  std::string bytes(most, '\0');
  bytes.resize(read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

int64_t FileContents::most_left() {
  return (is_plain() ? file_.size() : file_.size() * best_deflate_ratio) - gztell(stream_.get());
}

bool FileContents::is_plain() { return gzdirect(stream_.get()) != 0; }

}  // namespace ferry
