#pragma once

#include "ferry/runs.hpp"

namespace ferry::cli {

struct TrainCommand {
  TrainRunOptions options;
  bool json = false;
};

/// A signal stopped the run, which can be resumed.
struct Interrupted : Error {
  Interrupted(int signal, const std::string& message) : Error(message), signal(signal) {}
  int signal;
};

/// Trains a model, and tells the user how that goes.
void train(const TrainCommand& command);

}  // namespace ferry::cli
