#pragma once

#include <functional>

#include "output.hpp"

namespace ferry::cli {

/// Times each kernel of a compiled step, prints the table on stderr, and gives it as JSON.
Json profile_of(const std::function<void()>& step);

}  // namespace ferry::cli
