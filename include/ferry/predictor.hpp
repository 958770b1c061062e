#pragma once

// Applying a trained model to files.

#include <functional>
#include <string>
#include <vector>

#include "ferry/chain.hpp"
#include "ferry/data_files.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

struct RankedClass {
  std::string label;
  double probability = 0;
};

struct Prediction {
  std::string input;  ///< Where the sample is from, as `obs_name` says it.
  std::string label;  ///< The likeliest class. Empty for a regression.
  double probability = 0;
  /// A regression's outputs, in the units of its training data. Empty for a classifier.
  std::vector<double> values = {};
  std::vector<RankedClass> top = {};  ///< As many as `top` asks for, the likeliest first.
};

struct PredictOptions {
  int64_t batch_size = 64;
  /// If it is set, it is given each fault and none is thrown. The other pictures and rows still get
  /// their predictions, unless a whole folder, table or array cannot be opened.
  std::function<void(const FileError&)> on_error = {};
  /// How many of a classifier's likeliest classes to list. All, if it has fewer.
  int64_t top = 0;
};

/// A model, with the preprocessing that it was trained with.
class Predictor {
 public:
  /// A model that gives logits or a regression's outputs. It runs where its parameters are.
  Predictor(const Chain& model, Preprocessing preprocessing);
  /// What `ferry train` saved: its folder, or the model.safetensors from there.
  explicit Predictor(const std::string& path, const Device& device = default_device());

  /// One prediction for each picture or row of the files and folders, in order. It takes what
  /// `open_inputs` takes, and throws one FileError that names all the inputs that cannot be read
  /// or whose outputs are not finite.
  std::vector<Prediction> operator()(const std::vector<std::string>& paths,
                                     const PredictOptions& options = {}) const;

  /// The same for samples in memory, on any device: [n, ...] in the shape of `preprocessing()`,
  /// where grey images may lack the channel. They are scaled as an npy file's would be, but not
  /// resized. Gives f32 [n, outputs] on the model's device: each class's probability, or a
  /// regression's values in the units of its training data.
  /// A table's rows are [n, columns], best as f64: a number as it is, a boolean as 0 or 1, a date
  /// as seconds since 1970 in UTC, a category as its index among the column's `categories` or -1 if
  /// it is none of them, and NaN for a missing value.
  Tensor outputs(const Tensor& samples) const;

  const Chain& model() const { return model_; }
  const Preprocessing& preprocessing() const { return preprocessing_; }

 private:
  Chain model_;
  Preprocessing preprocessing_;
  std::function<Tensor(const Tensor&)> compiled_;
};

}  // namespace ferry
FERRY_EXPORT_END
