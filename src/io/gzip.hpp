#pragma once

#include <memory>
#include <span>
#include <string>

#include "platform/files.hpp"
#include "platform/mapping.hpp"

struct gzFile_s;

namespace ferry {

constexpr std::string_view gzip_mark = "\x1f\x8b";

/// A file's contents, unpacked if it is gzipped.
class FileContents {
 public:
  explicit FileContents(const std::string& path);

  /// Gives the number of bytes read, which is smaller only at the end.
  size_t read(std::span<std::byte> bytes);
  /// The next bytes: that many, or all that are left.
  std::string take(size_t most);
  /// A bound on the bytes still to come, which is exact for a plain file.
  int64_t most_left();
  bool is_plain();

 private:
  core::InputFile file_;
  core::FileVersion version_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> stream_;
};

}  // namespace ferry
