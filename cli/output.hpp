#pragma once

// Results go to stdout; progress and warnings go to stderr.

#include "base/json.hpp"

namespace ferry::cli {

using core::Json;
using core::to_text;

/// Prints a command's whole result as one object on one line.
void print_json(const Json& result);

/// Prints at once. If that fails the command goes on, since its work may be worth more than its
/// words, and `finish_output` throws.
void print_line(const std::string& line);
/// The same on stderr, where a failure is of no consequence.
void print_remark(const std::string& line);
/// Throws, with the cause, unless all that was printed on stdout has been written.
void finish_output();

}  // namespace ferry::cli
