#pragma once

// Applying a trained model to files.

#include <functional>
#include <string>
#include <vector>

#include "ferry/chain.hpp"
#include "ferry/data_files.hpp"

namespace ferry {

struct Prediction {
  std::string input;  ///< Where the sample is from, as `obs_name` says it.
  std::string label;  ///< The likeliest class. Empty for a regression.
  double probability = 0;
  /// A regression's outputs, in the units of its training data. Empty for a classifier.
  std::vector<double> values = {};
};

struct PredictOptions {
  int64_t batch_size = 64;
};

/// A model, with the preprocessing that it was trained with.
class Predictor {
 public:
  /// A model that gives logits or a regression's outputs. It runs where its parameters are.
  Predictor(const Chain& model, Preprocessing preprocessing);
  /// What `ferry train` saved: its folder, or the model.safetensors from there.
  explicit Predictor(const std::string& path, const Device& device = default_device());

  /// One prediction for each picture or row of the files and folders, in order. It takes what
  /// `open_inputs` takes, and throws if an output is not finite.
  std::vector<Prediction> operator()(const std::vector<std::string>& paths,
                                     const PredictOptions& options = {}) const;

  const Chain& model() const { return model_; }
  const Preprocessing& preprocessing() const { return preprocessing_; }

 private:
  Chain model_;
  Preprocessing preprocessing_;
  std::function<Tensor(const Tensor&)> compiled_;
};

}  // namespace ferry
