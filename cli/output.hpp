#pragma once

// Results go to stdout; progress and warnings go to stderr.

#include <nlohmann/json.hpp>

namespace ferry::cli {

/// Keeps its keys in the order in which they were given.
using Json = nlohmann::ordered_json;

/// Prints a command's whole result as one object on one line.
void print_json(const Json& result);

}  // namespace ferry::cli
