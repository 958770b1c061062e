#pragma once

#include <map>

#include "platform/stopwatch.hpp"
#include "saving/adapters.hpp"
#include "train/lora/text_split.hpp"
#include "train/optimising.hpp"
#include "train/run_folder.hpp"

namespace ferry::runs {

/// Takes a model's LoRA updates through their epochs. It can stop after any batch, and go on later.
/// Each of the crew takes its share of every batch, in which every predicted token counts alike.
class LoraRun {
 public:
  /// Only the leader has a folder. No option is left to decide.
  LoraRun(const LanguageModel& model, const TextSplit& data, const TrainRunOptions& options,
          const Crew& crew, const RunFolder* folder);

  void resume(const std::string& checkpoint);
  /// Finished or stopped, the run is saved.
  RunSummary train();

 private:
  /// What is left of the epoch. False if it was stopped.
  bool learn();
  void step(const std::vector<int64_t>& batch);
  /// The mean over the epoch so far. Throws if it, a gradient or an update was not finite.
  double loss() const;
  RunScore test() const;
  void save();

  LanguageModel model_;
  AdapterBase base_;
  std::string base_digest_;  ///< Of its config too.
  const TextSplit& data_;
  const Crew& crew_;
  const RunFolder* folder_;
  RunSummary summary_;
  std::vector<const language::Passage*> passages_;
  DataLoader order_;
  std::map<std::string, Param> trained_;
  Optimiser optimiser_;
  language::Scorer scorer_;
  State loss_sum_;
  int64_t passages_seen_ = 0, tokens_seen_ = 0;
  double seconds_before_ = 0;  ///< What the epoch took before the run was resumed.
  core::Stopwatch watch_;
  std::function<void(const Tensor& x, const Tensor& y, const Tensor& tokens)> step_;
};

}  // namespace ferry::runs
