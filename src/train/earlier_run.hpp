#pragma once

#include <optional>

#include "descriptions/networks.hpp"
#include "ferry/runs.hpp"
#include "train/split/run_data.hpp"

namespace ferry::runs {

/// What a checkpoint says of the run that wrote it.
struct EarlierRun {
  explicit EarlierRun(std::string checkpoint);

  /// The files, shared out as that run had them. Throws unless they hold its samples in its order.
  /// `options` are the run's own.
  RunData same_data(const LabelledFiles& files, const TrainRunOptions& options,
                    const Augmentation& changes) const;

  std::string checkpoint;
  Metadata notes;
  models::Blueprint blueprint;
  /// Release 0.1 kept none, nor the samples' roles.
  std::optional<Ledger> ledger;
};

}  // namespace ferry::runs
