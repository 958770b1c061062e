#pragma once

// The options that a run keeps, as JSON under the names of the command's flags.

#include "ferry/runs.hpp"

namespace ferry::runs {

/// A language model's name as it holds from any working folder.
std::string lasting_name(const std::string& model);

/// Throws if one has a value that the command would not take.
void check_options(const TrainRunOptions& options);

/// Paths become absolute, so that the run can be resumed from another folder.
std::string settings_text(const TrainRunOptions& options);

/// Takes the options that were not given from a checkpoint's settings. Throws if one that was given
/// would make it another run.
TrainRunOptions with_settings(TrainRunOptions options, const std::string& settings,
                              const std::string& checkpoint);
/// The same for a run that has no checkpoint yet, in which any option may change.
TrainRunOptions with_started_settings(TrainRunOptions options, const std::string& settings,
                                      const std::string& folder);

/// How many of the options that were given have another value in `settings`.
int count_differences(const TrainRunOptions& options, const std::string& settings,
                      const std::string& folder);

}  // namespace ferry::runs
