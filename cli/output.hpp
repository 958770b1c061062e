#pragma once

// Results go to stdout; progress and warnings go to stderr.

#include <nlohmann/json.hpp>

namespace ferry::cli {

/// Keeps its keys in the order in which they were given.
using Json = nlohmann::ordered_json;

/// On one line.
std::string to_text(const Json& value);

/// Prints a command's whole result as one object on one line.
void print_json(const Json& result);

/// With U+FFFD for each byte that is not UTF-8, as those of a file's name need not be.
std::string as_utf8(const std::string& text);

}  // namespace ferry::cli
