#pragma once

#include "ferry/runs.hpp"

namespace ferry::cli {

struct TrainCommand {
  TrainRunOptions options;
  bool json = false;
};

/// Trains a model, and tells the user how that goes.
void train(const TrainCommand& command);

}  // namespace ferry::cli
