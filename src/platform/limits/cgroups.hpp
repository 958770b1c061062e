#pragma once

// The limits that containers, systemd and Slurm set through control groups, version 1 or 2. Those
// of the process's own group and of every group above it hold at once.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace ferry::core {

struct MemoryLimit {
  std::string name;  ///< "the container's memory limit"
  int64_t bytes = INT64_MAX;
  int64_t used = 0;  ///< Without what the system can take back, such as cached files.

  int64_t room() const { return bytes - used; }
};

class ControlGroups {
 public:
  /// `root` is the folder that has proc and sys.
  explicit ControlGroups(const std::filesystem::path& root = "/");

  /// How many cores' worth of time the process may use. Infinite if there is no quota.
  double cpu_quota() const;
  /// One for each group that has a limit. Each includes the part of `free_swap` that it may use.
  std::vector<MemoryLimit> memory_limits(int64_t free_swap) const;

 private:
  std::vector<std::filesystem::path> cpu_folders_, memory_folders_;
};

/// The number after `label` in a file of labelled numbers, such as memory.stat or /proc/meminfo.
int64_t labelled_number(const std::filesystem::path& file, std::string_view label,
                        int64_t otherwise = 0);

}  // namespace ferry::core
