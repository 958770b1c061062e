#pragma once

#include "data/files/hold_out.hpp"
#include "data/files/picture_check.hpp"
#include "data/files/sources.hpp"

namespace ferry {

/// A training set and perhaps a test set, read and checked, before it is settled which rows are
/// held out and how they are prepared.
class LabelledFiles {
 public:
  LabelledFiles(Part train, std::optional<Part> test, DataOptions options);
  /// As `open_data` takes them.
  static LabelledFiles open(const std::string& path, const DataOptions& options);

  const Part& train() const { return train_; }
  /// Null if some of the training set has to be held out.
  const Part* test() const { return test_ ? &*test_ : nullptr; }

  /// Each training sample's class, or 0 in a regression.
  Indices strata() const;
  /// All of the training set if there is a test set, and else nine tenths, chosen by position.
  HeldOut usual_rows() const;
  /// The preprocessing that suits those rows of the training set. `size` replaces the options'.
  Preprocessing describe(const Indices& rows, const Shape& size = {}) const;
  /// All the samples of one of the two sets.
  Dataset dataset(const Part& part, const Preprocessing& preprocessing,
                  const Augmentation& changes = {}) const;
  /// With the usual rows.
  OpenedData opened() const;

 private:
  Preprocessing describe_inputs(const Indices& rows, const DataOptions& options) const;

  Part train_;
  std::optional<Part> test_;
  DataOptions options_;  ///< With a task.
  std::optional<PictureCheck> check_;
  std::vector<std::string> classes_;
};

/// Labelled samples for a model that is already trained.
struct TestFiles {
  Part part;
  Preprocessing preprocessing;
  /// The classes that the model lacks come after its own.
  Dataset samples;
};

/// The data's test set, if it has one. Of the options it takes `label`, `decimal` and `day_first`.
TestFiles open_test_files(const std::string& path, const Preprocessing& preprocessing,
                          const DataOptions& options);

}  // namespace ferry
