#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ferry::cli {

struct TimeOptions {
  std::string workload;
  int64_t batch = 0;  ///< 0 for the workload's own.
  bool eager = false, pure = false, wait = false;
  bool profile = false;
  bool check = false;
  std::string quantize;
  std::string device = "auto";
};

std::vector<std::string> workload_names();

/// Prints the time that one step of the workload takes, as JSON.
void time_workload(const TimeOptions& options);

}  // namespace ferry::cli
