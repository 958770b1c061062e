#include "platform/process/affinity.hpp"

#include <sched.h>

namespace ferry::core {

static_assert(CoreSet().size() == CPU_SETSIZE);

CoreSet cores_of(ProcessId process) {
  cpu_set_t mask = {};
  sched_getaffinity(process, sizeof mask, &mask);
  CoreSet cores;
  for (size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &mask) != 0;
  return cores;
}

CoreSet own_cores() { return cores_of(0); }

void bind_to_cores(const CoreSet& cores) {
  cpu_set_t mask = {};
  for (size_t core = 0; core < cores.size(); ++core) {
    if (cores[core]) CPU_SET(core, &mask);
  }
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace ferry::core
