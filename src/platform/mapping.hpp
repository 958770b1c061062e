#pragma once

// Files that another program may write to, or cut short, while they are being read. Whoever reads
// one checks afterwards, and throws away what was read if the check throws.

#include <sys/stat.h>

#include <memory>
#include <string>

#include "platform/files.hpp"

namespace ferry::core {

/// A file's size and time of modification, as they were when it was opened.
class FileVersion {
 public:
  explicit FileVersion(const InputFile& file);

  /// Throws a FileError that names the file, unless it is the same file and unchanged.
  void check(const InputFile& file) const;
  bool is_same_file(const struct stat& now) const;
  bool is_same_version(const struct stat& now) const;

 private:
  struct stat status_ {};
};

/// The whole of a file that is not empty, read-only. Where the file no longer reaches, it reads as
/// zeros in place of ending the process with SIGBUS.
std::shared_ptr<const void> map_whole(const InputFile& file);

bool is_mapped(const void* address);
/// For before reading what may have been mapped long ago: another library may since have replaced
/// the handler of SIGBUS.
void guard_mapping_at(const void* address);
/// Throws a FileError if the address is in the mapping of a file that has changed since. A file
/// that was renamed, removed or replaced by another has not.
void check_mapping_at(const void* address);

}  // namespace ferry::core
