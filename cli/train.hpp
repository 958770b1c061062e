#pragma once

#include <cstdint>
#include <string>

namespace ferry::cli {

/// An empty path means that it was not given.
struct TrainOptions {
  std::string data, test;
  std::string model = "convnet";
  std::string weights;
  int64_t epochs = 3;
  int64_t batch = 128;
  double lr = 1e-3;
  std::string dtype = "f32";
  uint64_t seed = 0;
  bool deterministic = false;
  std::string device = "auto";
  std::string out;
  bool overwrite = false;
  bool json = false;
};

/// Trains a classifier, reports its test accuracy after each epoch, and saves it.
void train(const TrainOptions& options);

}  // namespace ferry::cli
