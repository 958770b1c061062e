#pragma once

#include "train/crew.hpp"
#include "train/run_folder.hpp"

namespace ferry::runs {

/// `train_run` for a language model. `checkpoint` is empty unless a run goes on. A leader that has
/// no folder yet gets a numbered one.
RunSummary fine_tune(TrainRunOptions options, const std::string& checkpoint, const Crew& crew,
                     std::unique_ptr<RunFolder>& folder);

}  // namespace ferry::runs
