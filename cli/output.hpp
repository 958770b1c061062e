#pragma once

// Results go to stdout; progress and warnings go to stderr.

#include "base/json.hpp"
#include "ferry/error.hpp"

namespace ferry::cli {

using core::Json;
using core::to_text;

/// A signal stopped the command.
struct Interrupted : Error {
  Interrupted(int signal, const std::string& message) : Error(message), signal(signal) {}
  int signal;
};

/// Prints a command's whole result as one object on one line.
void print_json(const Json& result);

/// Prints at once. If that fails the command goes on, since its work may be worth more than its
/// words, and `finish_output` throws.
void print_line(const std::string& line);
/// The same without ending the line. False if it failed.
bool print_text(std::string_view text);
/// A line on stderr, where a failure is of no consequence.
void print_remark(const std::string& line);
/// Throws, with the cause, unless all that was printed on stdout has been written.
void finish_output();

}  // namespace ferry::cli
