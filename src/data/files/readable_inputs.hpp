#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ferry/data_files.hpp"

namespace ferry {

/// `open_inputs` for a caller that goes on past what cannot be read.
class ReadableInputs {
 public:
  ReadableInputs(const std::vector<std::string>& paths, const Preprocessing& preprocessing);

  /// A sample that cannot be read is zeros. Nothing if a folder, table or array cannot be opened,
  /// since that is a mistake in the request and not in one sample.
  const std::optional<Dataset>& dataset() const { return dataset_; }
  /// A message for each path that could not be opened.
  const std::vector<std::string>& faults_of_paths() const { return faults_of_paths_; }
  /// Why a sample that has been asked for is zeros.
  std::optional<std::string> fault_of(int64_t index) const;

 private:
  struct Faults;

  std::optional<Dataset> dataset_;
  std::vector<std::string> faults_of_paths_;
  std::shared_ptr<Faults> faults_;
};

}  // namespace ferry
