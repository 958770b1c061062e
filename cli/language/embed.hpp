#pragma once

#include "model.hpp"

namespace ferry::cli {

struct EmbedCommand {
  ModelChoice model;
  std::vector<std::string> texts;
  std::string file, out;
  bool json = false;
};

/// Prints each text's embedding on a line, unless they go to a file.
void embed(const EmbedCommand& command);

}  // namespace ferry::cli
