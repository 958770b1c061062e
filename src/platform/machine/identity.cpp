#include "platform/machine/identity.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>

namespace ferry::core {

std::string host_name() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

std::string system_description() {
  utsname system = {};
  uname(&system);
  return fmt::format("{} {} {}", system.sysname, system.release, system.machine);
}

std::string processor_name() {
  std::ifstream facts("/proc/cpuinfo");
  std::string maker;
  for (std::string line; std::getline(facts, line);) {
    const size_t colon = line.find(": ");
    if (colon == std::string::npos) continue;
    std::string value = line.substr(colon + 2);
    if (line.starts_with("model name")) return value;
    // Arm64's have no name there. Their numbers still keep one's tuning results from another.
    if (line.starts_with("CPU implementer")) maker = value;
    if (line.starts_with("CPU part")) return fmt::format("Arm core {} of maker {}", value, maker);
  }
  return "the host's processor";
}

}  // namespace ferry::core
