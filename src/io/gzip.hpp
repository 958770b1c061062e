#pragma once

#include <memory>
#include <span>
#include <string>

#include "platform/files.hpp"
#include "platform/mapping.hpp"

namespace ferry {

constexpr std::string_view gzip_mark = "\x1f\x8b";

/// A file's contents, unpacked if it is gzipped.
class FileContents {
 public:
  explicit FileContents(const std::string& path);
  FileContents(const FileContents&) = delete;
  FileContents& operator=(const FileContents&) = delete;
  ~FileContents();

  /// Gives the number of bytes read, which is smaller only at the end.
  size_t read(std::span<std::byte> bytes);
  /// The next bytes: that many, or all that are left.
  std::string take(size_t most);
  /// A bound on the bytes still to come, which is exact for a plain file.
  int64_t most_left() const;
  bool is_plain() const { return inflater_ == nullptr; }

 private:
  class Inflater;

  core::InputFile file_;
  core::FileVersion version_;
  std::unique_ptr<Inflater> inflater_;
  int64_t given_ = 0;
};

}  // namespace ferry
