#include "platform/limits/cgroups.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>

namespace ferry::core {
namespace {

namespace fs = std::filesystem;

/// Version 1 writes a number near 2^63 for "no limit".
constexpr int64_t unlimited = int64_t{1} << 60;

bool lists(const std::string& list, const std::string& word) {
  return ("," + list + ",").find("," + word + ",") != std::string::npos;
}

/// mountinfo writes spaces and backslashes in octal.
fs::path unescaped(std::string text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos; ++at) {
    const auto code = std::strtol(text.substr(at + 1, 3).c_str(), nullptr, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// The process's group in the version 1 hierarchy with that controller, or with none in version 2.
fs::path own_group(const fs::path& root, const std::string& controller) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (lists(controllers, controller)) return path;
  }
  return "/";
}

/// The folders of the process's groups and of those above them, as far as they are mounted.
std::vector<fs::path> folders_for(const fs::path& root, const std::string& controller) {
  // The usual places of a container's own group serve where /proc says nothing.
  std::set<fs::path> folders = {root / "sys/fs/cgroup", root / "sys/fs/cgroup" / controller};
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    const std::vector<std::string> words(std::istream_iterator<std::string>(fields), {});
    if (words.size() < 10) continue;
    const std::string& type = words[words.size() - 3];
    if (type != "cgroup2" && (type != "cgroup" || !lists(words.back(), controller))) continue;
    // A container sees its own group at the mount point, though it may know it by the host's name.
    const fs::path below =
        own_group(root, type == "cgroup" ? controller : "").lexically_relative(unescaped(words[3]));
    if (below.empty() || *below.begin() == "..") continue;
    fs::path folder = root / unescaped(words[4]).relative_path();
    folders.insert(folder);
    for (const fs::path& name : below) {
      if (name != ".") folders.insert(folder /= name);
    }
  }
  return {folders.begin(), folders.end()};
}

/// A missing file, "max" and -1 all give `otherwise`.
int64_t number_in(const fs::path& file, int64_t otherwise) {
  int64_t number = 0;
  return std::ifstream(file) >> number && number >= 0 ? number : otherwise;
}

double quota_in(const fs::path& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    quota = number_in(folder / "cpu.cfs_quota_us", 0);
    period = number_in(folder / "cpu.cfs_period_us", 0);
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

MemoryLimit memory_limit_in(const fs::path& folder, int64_t free_swap) {
  const auto stat = [&](std::string_view label, int64_t otherwise = 0) {
    return labelled_number(folder / "memory.stat", label, otherwise);
  };
  MemoryLimit limit = {"the container's memory limit", number_in(folder / "memory.max", unlimited)};
  int64_t swap = 0;
  if (limit.bytes < unlimited) {
    limit.used = stat("anon") + stat("shmem");
    swap = number_in(folder / "memory.swap.max", unlimited) -
           number_in(folder / "memory.swap.current", 0);
  } else {
    // The hierarchical limits include those of groups above the mount point.
    limit.bytes = std::min(number_in(folder / "memory.limit_in_bytes", unlimited),
                           stat("hierarchical_memory_limit", unlimited));
    if (limit.bytes >= unlimited) return limit;
    limit.used = stat("total_rss") + stat("total_shmem");
    swap = stat("hierarchical_memsw_limit", unlimited) - limit.bytes - stat("total_swap");
  }
  limit.bytes += std::clamp<int64_t>(swap, 0, free_swap);
  return limit;
}

}  // namespace

int64_t labelled_number(const fs::path& file, std::string_view label, int64_t otherwise) {
  std::ifstream words(file);
  int64_t number = 0;
  for (std::string word; words >> word;) {
    if (word == label && words >> number) return number;
  }
  return otherwise;
}

ControlGroups::ControlGroups(const fs::path& root)
    : cpu_folders_(folders_for(root, "cpu")), memory_folders_(folders_for(root, "memory")) {}

double ControlGroups::cpu_quota() const {
  double cores = INFINITY;
  for (const fs::path& folder : cpu_folders_) cores = std::min(cores, quota_in(folder));
  return cores;
}

std::vector<MemoryLimit> ControlGroups::memory_limits(int64_t free_swap) const {
  std::vector<MemoryLimit> limits;
  for (const fs::path& folder : memory_folders_) {
    MemoryLimit limit = memory_limit_in(folder, free_swap);
    if (limit.bytes < unlimited) limits.push_back(std::move(limit));
  }
  return limits;
}

}  // namespace ferry::core
