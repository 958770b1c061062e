#pragma once

#include "model.hpp"

namespace ferry::cli {

struct GenerateCommand {
  ModelChoice model;
  std::optional<std::string> prompt, system;
  bool raw = false, json = false;
  GenerateOptions options;
};

/// Answers one prompt; or, if there is none and stdin is a terminal, each line that is typed.
void generate(const GenerateCommand& command);

}  // namespace ferry::cli
