#include "platform/limits/memory.hpp"

#include <fmt/format.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>

#include "platform/forks.hpp"
#include "platform/limits/format_bytes.hpp"
#include "platform/stopwatch.hpp"

namespace ferry::core {
namespace {

constexpr int64_t held_back = 16 << 20;
constexpr double seconds_between_readings = 0.5;

/// Reading the limits takes as long as a thousand allocations, so claims are counted in between.
struct Reckoning {
  std::mutex mutex;
  int64_t room = 0, claimed = 0;
  Stopwatch age;

  void read() {
    room = tightest_memory_limit().room() - held_back;
    claimed = 0;
    age = {};
  }
};
Reckoning reckoning;

int64_t own_bytes(std::string_view label) {
  return 1024 * labelled_number("/proc/self/status", label);
}

}  // namespace

bool has_address_space(int64_t bytes) {
  rlimit space{}, data{};
  ::getrlimit(RLIMIT_AS, &space);
  ::getrlimit(RLIMIT_DATA, &data);
  if (space.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY) return true;
  void* trial = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return trial != MAP_FAILED && ::munmap(trial, bytes) == 0;
}

bool can_afford_threads(int count) {
  // Each reserves a stack, and malloc a heap for it.
  constexpr int64_t bytes_each = 80 << 20;
  return has_address_space((count + 1) * bytes_each);
}

MemoryLimit tightest_memory_limit() {
  const ForkGuard guard;
  static const auto& groups = *new ControlGroups;
  struct sysinfo machine {};
  ::sysinfo(&machine);
  std::vector<MemoryLimit> limits = groups.memory_limits(machine.freeswap * machine.mem_unit);
  const int64_t resident = own_bytes("RssAnon:");
  // A group's figures may lag, or be hidden.
  for (MemoryLimit& limit : limits) limit.used = std::max(limit.used, resident);
  // Other programs' memory is left out: much of what looks used, such as ZFS's cache, gives way.
  limits.push_back({"the machine's memory",
                    static_cast<int64_t>((machine.totalram + machine.freeswap) * machine.mem_unit),
                    resident});
  const auto add = [&](int resource, const char* name, std::string_view label) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) return;
    limits.push_back({name, static_cast<int64_t>(limit.rlim_cur), own_bytes(label)});
  };
  add(RLIMIT_AS, "the limit on address space (ulimit -v)", "VmSize:");
  add(RLIMIT_DATA, "the limit on data (ulimit -d)", "VmData:");
  return std::ranges::min(limits, {}, &MemoryLimit::room);
}

int64_t physical_memory() { return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE); }

double available_memory() {
  return 1024.0 * labelled_number("/proc/meminfo", "MemAvailable:", INT64_MAX);
}

bool claim_memory(int64_t bytes) {
  const Lock lock(reckoning.mutex);
  // Address space also goes in leaps that no claim accounts for: a library, a stack, a heap.
  if (bytes > reckoning.room / 4 - reckoning.claimed ||
      reckoning.age.seconds() > seconds_between_readings || !has_address_space(bytes + held_back)) {
    reckoning.read();
    // What malloc keeps of freed blocks counts as used.
    if (bytes > reckoning.room && ::malloc_trim(0) != 0) reckoning.read();
    if (bytes > reckoning.room) return false;
  }
  reckoning.claimed += bytes;
  return true;
}

int64_t spare_memory() {
  const Lock lock(reckoning.mutex);
  return reckoning.room - reckoning.claimed;
}

OutOfMemoryError out_of_host_memory(int64_t bytes) {
  const MemoryLimit limit = tightest_memory_limit();
  return OutOfMemoryError(fmt::format(
      "cpu is out of memory: {}more was needed, and {} is {}, of which {} is in use and {} is held "
      "back. Use a smaller batch, model or dataset, or give the process more memory.",
      bytes > 0 ? format_bytes(bytes) + " " : "", limit.name, format_bytes(limit.bytes),
      format_bytes(limit.used), format_bytes(held_back)));
}

OutOfMemoryError no_room_for_thread(const std::string& reason) {
  const MemoryLimit limit = tightest_memory_limit();
  rlimit threads{};
  ::getrlimit(RLIMIT_NPROC, &threads);
  return OutOfMemoryError(fmt::format(
      "Cannot start a thread: {}. Its stack needs memory, and {} is {}, of which {} is in use; "
      "threads also count against ulimit -u ({}) and a container's pids.max. Set OMP_NUM_THREADS "
      "to fewer threads, or raise the limit.",
      reason, limit.name, format_bytes(limit.bytes), format_bytes(limit.used),
      threads.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(threads.rlim_cur)));
}

}  // namespace ferry::core
