#pragma once

#include <string>
#include <string_view>

#include "ferry/error.hpp"

namespace ferry {

/// The error for a file that is not `expected` ("an IDX file"), saying what it looks like instead.
/// `start` holds its first bytes.
FileError wrong_format(const std::string& path, std::string_view expected, std::string_view start);

}  // namespace ferry
