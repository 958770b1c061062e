#pragma once

// Results go to stdout; progress and warnings go to stderr.

#include "base/json.hpp"

namespace ferry::cli {

using core::Json;
using core::to_text;

/// Prints a command's whole result as one object on one line.
void print_json(const Json& result);

/// With U+FFFD for each byte that is not UTF-8, as those of a file's name need not be.
std::string as_utf8(const std::string& text);

}  // namespace ferry::cli
