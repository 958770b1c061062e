#pragma once

// The options that a checkpoint keeps, so that a resumed run is the same run.

#include <string>

#include "train.hpp"

namespace ferry::cli {

std::string settings_text(const TrainOptions& options);

/// Takes the options that were not given from `settings`. Throws if one that was given would make
/// it another run. `checkpoint` is for errors.
TrainOptions with_settings(TrainOptions options, const std::string& settings,
                           const std::string& checkpoint);

/// Likewise for a run that starts again, of which any option may still change.
TrainOptions with_started_settings(TrainOptions options, const std::string& settings,
                                   const std::string& folder);

/// How many of the options that were given have another value in `settings`.
int count_differences(const TrainOptions& options, const std::string& settings,
                      const std::string& folder);

}  // namespace ferry::cli
