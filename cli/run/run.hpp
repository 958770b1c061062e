#pragma once

#include <string>
#include <vector>

namespace ferry::cli {

struct RunOptions {
  std::string model;
  std::vector<std::string> inputs;  ///< Each is NAME=FILE.
  std::vector<std::string> outputs;
  std::string dtype;  ///< Empty for the file's own.
  std::string out;
  bool time = false, profile = false;
  std::string device = "auto";
  bool json = false;
};

/// Runs an ONNX model, or describes it if it is given nothing to do.
void run_model(const RunOptions& options);

}  // namespace ferry::cli
