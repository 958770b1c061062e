#include "platform/limits/cores.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>

#include "platform/limits/cgroups.hpp"
#include "platform/process/affinity.hpp"

namespace ferry::core {
namespace {

/// The program may narrow it later, which OpenMP does not notice.
const int affinity_on_load = static_cast<int>(own_cores().count());

/// Unlike a local static, it has no lock that a forked child could find taken.
template <class Count>
int remembered(std::atomic<int>& known, const Count& count) {
  if (known == 0) known = count();
  return known;
}

}  // namespace

int cores_known_to_openmp() {
  static std::atomic<int> known = 0;
  // Under OMP_PROC_BIND the first thread is bound to one core before ferry is loaded.
  return remembered(known, [] { return std::max(affinity_on_load, omp_get_num_procs()); });
}

int cores_in_quota() {
  static std::atomic<int> known = 0;
  return remembered(known, [] {
    return static_cast<int>(std::min<double>(std::ceil(ControlGroups().cpu_quota()), INT_MAX));
  });
}

int usable_cores() { return std::min(omp_get_num_procs(), cores_in_quota()); }

}  // namespace ferry::core
