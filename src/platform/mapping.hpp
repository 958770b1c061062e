#pragma once

// Files that another program may write to, or cut short, while they are being read. Whoever reads
// one checks afterwards, and throws away what was read if the check throws.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "platform/files.hpp"

namespace ferry::core {

/// A file's size and time of modification, as they were when it was opened.
class FileVersion {
 public:
  explicit FileVersion(const InputFile& file);

  /// Throws a FileError that names the file, unless it is the same file and unchanged.
  void check(const InputFile& file) const;
  /// Throws likewise if the file was written to, but not if it was removed or replaced. Looks
  /// through the descriptor, or at `absolute_path` if that is -1.
  void check_unwritten(int descriptor, const std::string& absolute_path,
                       const std::string& name) const;

 private:
  struct Status {
    uint64_t device = 0, inode = 0;
    int64_t size = 0, seconds = 0, nanoseconds = 0;

    bool operator==(const Status&) const = default;
  };

  static std::optional<Status> status_of(int descriptor, const std::string& path = {});

  Status status_;
};

/// The whole of a file that is not empty, read-only. Where the file no longer reaches, it reads as
/// zeros in place of ending the process with SIGBUS.
std::shared_ptr<const void> map_whole(const InputFile& file);
/// Hands back the memory that reading a whole mapping has taken. It is read again when it is used.
void drop_mapped_pages(std::string_view mapping);

bool is_mapped(const void* address);
/// For before reading what may have been mapped long ago: another library may since have replaced
/// the handler of SIGBUS.
void guard_mapping_at(const void* address);
/// Throws a FileError if the address is in the mapping of a file that has changed since. A file
/// that was renamed, removed or replaced by another has not.
void check_mapping_at(const void* address);

}  // namespace ferry::core
