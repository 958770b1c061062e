#pragma once

// Reading and writing throw FileError, with the path and the system's reason.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::core {

/// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(std::string path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }
  int descriptor() const { return descriptor_; }
  /// Fills all of `bytes`, or throws.
  void read(int64_t offset, std::span<std::byte> bytes) const;
  /// Its first bytes, or all that it has.
  std::string start(int64_t most) const;

 private:
  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

using WriteBytes = std::function<void(std::span<const std::byte>)>;

/// These follow links, and give false for what cannot be looked at.
bool is_file(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);

/// For this process. `replace_file` refuses such a file.
bool is_read_only(const std::string& path);

/// Makes the file hold what `produce` writes. Whatever happens on the way, a crash included, the
/// path leads to the whole of either the old contents or the new. Symbolic links, permissions and,
/// as far as the user may, the owner are kept. Other hard links keep the old contents.
void replace_file(const std::string& path, const std::function<void(const WriteBytes&)>& produce);

/// What a folder holds under names that start with `prefix`, sorted. Nothing if it is unreadable.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder,
                                              std::string_view prefix = "");

/// Text that changes when the file or folder is written to or replaced. It need not exist.
std::string file_stamp(const std::string& path);

/// Does nothing if it holds anything, or is no folder.
void remove_empty_folder(const std::string& path) noexcept;

}  // namespace ferry::core
