#pragma once

// Taking the command line's words apart.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/error.hpp"

namespace ferry::cli::bench {

/// An unknown option, or a value that it does not take.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Keeps the empty pieces, so there is always at least one.
std::vector<std::string> split(std::string_view text, char separator);
std::string lower_case(std::string text);

/// These throw UsageError unless the whole text is such a number.
int64_t whole_number(const std::string& text);
double real_number(const std::string& text);

}  // namespace ferry::cli::bench
