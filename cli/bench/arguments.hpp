#pragma once

#include <functional>

#include "case.hpp"

namespace ferry::cli::bench {

/// Calls `take` with each case of a command line and its batch files, in order.
/// Throws UsageError for a bad option, and Error for a bad descriptor or batch file.
void read_cases(const std::vector<std::string>& arguments, const std::function<void(Case)>& take);

}  // namespace ferry::cli::bench
