#pragma once

#include <filesystem>
#include <string>

#include "ferry/chain.hpp"

namespace ferry::cli {

/// Where a run's model goes. Nothing is left on disk until there is a model to save.
class RunFolder {
 public:
  /// Throws if a model could not be saved in `folder`, or would replace one unasked.
  static RunFolder named(const std::string& folder, bool overwrite);
  /// The first of STEM-1, STEM-2, ... that does not exist when the model is saved.
  static RunFolder numbered(const std::string& stem);

  /// Gives the path of the file.
  std::string save(const Chain& model) const;

 private:
  enum class Policy { overwrite, keep_other_runs, number };

  RunFolder(std::filesystem::path path, Policy policy) : path_(std::move(path)), policy_(policy) {}

  std::filesystem::path path_;
  Policy policy_;
};

}  // namespace ferry::cli
