#pragma once

#include "ferry/chain.hpp"

namespace ferry::runs {

/// A run's copies of its network. They go into the checkpoint as one model, which is `latest` under
/// its usual names with the others beside it.
struct KeptModels {
  KeptModels(const Chain& model, const Device& device, bool averages);

  /// What an epoch puts forward: the average, if one is kept.
  const Chain& candidate() const { return average ? *average : latest; }
  /// Moves the average towards the latest weights and statistics. It works inside `compile`.
  void update_average() const;
  /// From now on `best` is what the candidate is now.
  void keep_candidate();

  void ferry_fields(detail::Fields& fields, const std::string& path);

  Chain latest;
  std::optional<Chain> average;
  State averaged_steps;
  std::optional<Chain> best;  ///< On the CPU.
};

}  // namespace ferry::runs
