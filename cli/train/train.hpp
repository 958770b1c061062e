#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "ferry/error.hpp"

namespace ferry::cli {

/// An empty text or a count of 0 is decided later, from the data or by the run that is resumed.
struct TrainOptions {
  std::string data, test, label;
  std::vector<std::string> ignore, keep;
  std::string decimal, dates, task;
  int64_t size = 0;
  std::vector<std::string> augment;
  std::string model, weights;
  int64_t epochs = 0, batch = 0;
  double lr = 1e-3;
  std::string dtype = "f32";
  uint64_t seed = 0;
  bool deterministic = false;
  std::string device = "auto";
  std::string out;
  bool overwrite = false, resume = false;
  bool json = false;
  std::set<std::string> given;  ///< The options on the command line, as "--lr" and "DATA".
};

/// A signal stopped the run, which can be resumed.
struct Interrupted : Error {
  Interrupted(int signal, const std::string& message) : Error(message), signal(signal) {}
  int signal;
};

/// Trains a model, and after each epoch tests it and saves the run.
void train(const TrainOptions& options);

}  // namespace ferry::cli
