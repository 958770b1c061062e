#pragma once

#include <string>
#include <vector>

namespace ferry::cli::bench {

/// `ferry bench`, which takes benchdnn's arguments and returns its exit status.
int run(const std::vector<std::string>& arguments);

}  // namespace ferry::cli::bench
