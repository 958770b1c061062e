#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/files/folders.hpp"

namespace ferry {

/// A folder that is taken for a class, and its pictures in the order in which they were found.
struct ClassFolder {
  Entry entry;
  std::span<const std::string> pictures;
};

/// Throws if one of them looks like a training or test set, with class folders of its own.
void refuse_nested_sets(const std::string& folder, const std::vector<ClassFolder>& classes);

}  // namespace ferry
