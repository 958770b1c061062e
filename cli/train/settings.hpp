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

}  // namespace ferry::cli
