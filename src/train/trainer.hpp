#pragma once

#include <functional>

#include "platform/stopwatch.hpp"
#include "train/kept_models.hpp"
#include "train/optimising.hpp"
#include "train/recipe.hpp"

namespace ferry::runs {

/// The loop over the training set. It can stop after any batch, and go on later from a checkpoint.
/// Each of the crew takes its share of every batch, and the figures are those of the whole.
class Trainer {
 public:
  Trainer(const Chain& model, const Recipe& recipe, const Device& device, const Crew& crew);

  /// Has the run taken any step?
  bool has_learnt() const;
  KeptModels& models() { return models_; }
  const KeptModels& models() const { return models_; }

  /// Trains on what is left of that epoch, counted from 0. Gives false if it was stopped.
  bool learn(int64_t epoch);

  /// The mean over the epoch so far. Throws if it, a gradient or an update was not finite.
  double loss() const;
  double seconds() const { return seconds_before_ + watch_.seconds(); }
  /// Starts those two again.
  void begin_epoch();

  void save_checkpoint(const std::string& path, Metadata notes) const;
  void load_checkpoint(const std::string& path);

 private:
  const Recipe& recipe_;
  const Crew& crew_;
  KeptModels models_;
  DataLoader train_;
  Optimiser optimiser_;
  /// It is kept on the device, because reading each batch's share would wait for that.
  State loss_sum_;
  int64_t samples_seen_ = 0;
  double seconds_before_ = 0;  ///< What the epoch took before the run was resumed.
  core::Stopwatch watch_;
  std::function<void(const Tensor& x, const Tensor& y)> step_;
};

}  // namespace ferry::runs
