#pragma once

#include <functional>
#include <optional>

#include "base/stopwatch.hpp"
#include "crew.hpp"
#include "recipe.hpp"

namespace ferry::cli {

/// `what` is completed by "not finite".
Error diverged(const char* what);

/// The loops over the data. Each can stop after any batch, and go on later from a checkpoint.
/// Each of the crew takes its share of every batch, and the figures are those of the whole.
class Trainer {
 public:
  Trainer(const Chain& model, const Recipe& recipe, const Device& device, const Crew& crew);

  /// Has the run taken any step?
  bool has_learnt() const;
  const Chain& model() const { return model_; }

  /// Trains on what is left of that epoch, counted from 0. Gives false if it was stopped.
  bool learn(int64_t epoch, const std::string& title);
  /// Gives nothing if it was stopped.
  std::optional<Verdicts> test(const std::string& title) const;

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
  Chain model_;
  Optimiser optimiser_;
  DataLoader train_, test_;
  /// It is kept on the device, because reading each batch's share would wait for that.
  State loss_sum_;
  int64_t samples_seen_ = 0;
  double seconds_before_ = 0;  ///< What the epoch took before the run was resumed.
  core::Stopwatch watch_;
  std::function<void(const Tensor& x, const Tensor& y)> step_;
  std::function<Tensor(const Tensor& x)> infer_;
};

}  // namespace ferry::cli
