#pragma once

// Finding a dataset's IDX files by their names.

#include <string>
#include <vector>

namespace ferry {

/// What a file's name says it belongs to.
enum class Split { train, test, unnamed };

struct IdxPaths {
  std::string images, labels;
};

/// The two files of the first of `splits` of which the folder holds any.
/// Throws FileError if one is missing, or if several could be meant.
IdxPaths find_idx_files(const std::string& folder, const std::vector<Split>& splits);
bool has_idx_files(const std::string& folder, const std::vector<Split>& splits);

}  // namespace ferry
