#pragma once

// A run's three sets of samples.

#include <optional>

#include "data/files/labelled_files.hpp"
#include "train/split/roles.hpp"

namespace ferry::runs {

struct RunData {
  /// With too few samples to hold any out, `validation` is some of those of `train`.
  Dataset train, validation, test;
  Preprocessing preprocessing;
  MarkedSamples samples;
  std::vector<Role> roles;  ///< For each of `samples`.

  /// Of the training set's samples, those that are not tested.
  int64_t train_samples() const;
  int64_t count_of(Role role) const;
  /// "900 for training, 100 for testing"
  std::string counts() const;
  /// Follows from the samples, their labels and their order.
  std::string digest() const;
};

struct RunDataOptions {
  Augmentation augment = {};
  Shape size = {};  ///< As for `LabelledFiles::describe`.
};

/// Shares the samples out. Throws if that leaves none to learn, or none to test.
/// `usual` is the preprocessing that suits the usual rows.
RunData split_anew(const LabelledFiles& files, const Preprocessing& usual, const Ledger& earlier,
                   RoleOptions sharing, const RunDataOptions& options);
/// With the roles that a run has had. Nothing if the files have another number of samples.
std::optional<RunData> split_as(const LabelledFiles& files, std::vector<Role> roles,
                                const RunDataOptions& options);
/// The roles that `open_data` gives, by position and seed alone.
std::vector<Role> usual_roles(const LabelledFiles& files);

}  // namespace ferry::runs
