#pragma once

#include "ferry/runs.hpp"

namespace ferry::cli {

struct EvaluateCommand {
  std::string run, data;
  EvaluateRunOptions options;
  std::string dtype, quantize;  ///< Of a language model.
  bool json = false;
};

/// Prints a trained model's score on labelled data.
void evaluate(const EvaluateCommand& command);

}  // namespace ferry::cli
