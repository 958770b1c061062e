#pragma once

// Telling what a path holds, and finding its training or test set.

#include <optional>

#include "data/files/idx_folder.hpp"
#include "data/inputs/targets.hpp"

namespace ferry {

/// A training or a test set, as its files have it.
struct Part {
  std::string source;
  std::unique_ptr<Inputs> inputs;
  Labels labels;
  std::vector<std::string> columns = {}, unasked = {};  ///< As in Table.
  char decimal = 0;
  bool has_odd_decimal = false;
  bool has_faults = false;  ///< Preparing its inputs will throw, and name them all.
};

struct PartRequest {
  /// What the part's name may say that it is, the preferred first.
  std::vector<Split> splits;
  TableRequest table = {};
  std::string label_file = {};  ///< For an array that is a file of its own.
  std::optional<TaskKind> task = {};
  std::vector<std::string> classes = {};  ///< Those that are known already.
};

/// Nothing, if the path holds none of those splits.
std::optional<Part> open_part(const std::string& path, const PartRequest& request);
Part open_idx_part(const IdxPaths& paths, std::optional<TaskKind> task);

/// The samples in a file or folder, without their targets.
std::unique_ptr<Inputs> open_unlabelled(const std::string& path, const TableRequest& request);
/// Is it a file, and a picture by its contents?
bool is_picture_file(const std::string& path);

}  // namespace ferry
