#pragma once

#include <string>
#include <vector>

namespace ferry {

struct Entry {
  std::string name, path;
  bool is_folder;

  /// In lower case, with its dot.
  std::string extension() const;
  /// The name in lower case, without its extension.
  std::string stem() const;
};

/// Is the file named as a picture is, even one of a format that is not read here?
bool has_picture_extension(const std::string& name);
/// The folder that a file lies in.
std::string folder_of(const std::string& path);

/// What lies directly in the folder and is not hidden, in the order of the names' bytes.
std::vector<Entry> list_folder(const std::string& folder);

/// Finds the pictures in folders, at any depth.
class PictureSearch {
 public:
  /// Gives how many it found there.
  int64_t add_folder(const std::string& folder);
  /// Warns of the files that were passed over.
  std::vector<std::string> finish();

 private:
  std::vector<std::string> pictures_, open_folders_;
  std::string first_other_;
  int64_t others_ = 0;
};

}  // namespace ferry
