#pragma once

#include <cstdint>
#include <string>

namespace ferry::cli {

struct TimeOptions {
  std::string workload;
  int64_t batch = 128;
  bool eager = false;
  std::string device = "auto";
};

/// Prints the time that one step of the workload takes, as JSON.
void time_workload(const TimeOptions& options);

}  // namespace ferry::cli
