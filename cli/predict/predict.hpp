#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ferry::cli {

struct PredictCommand {
  std::string run;
  std::vector<std::string> inputs;
  int64_t batch = 64, top = 0;
  std::string device = "auto";
  bool json = false;
};

/// Prints what a trained model makes of each picture or row, and then throws if any gave nothing.
void predict(const PredictCommand& options);

}  // namespace ferry::cli
