#include "distributed/cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/environment.hpp"
#include "base/parallel.hpp"

namespace ferry {
namespace {

using core::Communicator;
using core::environment;

/// Empty if the system does not say.
cpu_set_t cores_of(pid_t process) {
  cpu_set_t cores = {};
  sched_getaffinity(process, sizeof cores, &cores);
  return cores;
}

/// For each core, how many of this machine's ranks may run on it.
std::vector<int32_t> count_users(Communicator& ranks, const cpu_set_t& own) {
  std::vector<int32_t> users(CPU_SETSIZE);
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &own) ? 1 : 0;
  ranks.exchange({core::Exchange::Kind::sum, DType::i32, CPU_SETSIZE}, users.data(),
                 Communicator::Queue::machine);
  return users;
}

/// mpirun passes on each of its options that bears on binding as one of these.
bool was_bound_unasked() {
  const auto is_set = [](const char* variable) { return !environment(variable).empty(); };
  constexpr const char* choices[] = {
      "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
      "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_orte_rankfile"};
  return is_set("OMPI_MCA_orte_bound_at_launch") && std::ranges::none_of(choices, is_set);
}

/// By default mpirun binds each of two ranks to a single core. Where its default leaves cores idle,
/// the ranks take all that their parent has.
void undo_wasteful_binding(Communicator& ranks) {
  const std::vector<int32_t> users = count_users(ranks, cores_of(0));
  const cpu_set_t offered = cores_of(getppid());
  const auto in_use = std::ranges::count_if(users, [](int32_t count) { return count > 0; });
  if (was_bound_unasked() && in_use < CPU_COUNT(&offered)) {
    sched_setaffinity(0, sizeof offered, &offered);
  }
}

}  // namespace

int take_share_of_cores(Communicator& ranks) {
  undo_wasteful_binding(ranks);
  const cpu_set_t own = cores_of(0);
  const std::vector<int32_t> users = count_users(ranks, own);
  // The sliver keeps thirds that add up to just under a whole from being rounded down.
  double share = 1e-6;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &own)) share += 1.0 / users[core];
  }
  const int cores = std::max(1, static_cast<int>(share));
  if (environment("OMP_NUM_THREADS").empty()) core::suggest_thread_count(cores);
  return cores;
}

}  // namespace ferry
