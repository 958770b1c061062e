#include "distributed/binding.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "platform/environment.hpp"

namespace ferry {
namespace {

using core::environment;

/// Open MPI 4 passes each option on as one of these; 5 only takes them from the user.
constexpr const char* binding_variables[] = {"OMPI_MCA_hwloc_base_binding_policy",
                                             "OMPI_MCA_rmaps_base_mapping_policy",
                                             "OMPI_MCA_hwloc_base_cpu_set",
                                             "OMPI_MCA_hwloc_base_cpu_list",
                                             "OMPI_MCA_orte_rankfile",
                                             "PRTE_MCA_hwloc_default_binding_policy",
                                             "PRTE_MCA_rmaps_default_mapping_policy",
                                             "PRTE_MCA_hwloc_default_cpu_list"};
/// How their names start, after the dashes.
constexpr const char* binding_options[] = {"bind-to",  "map-by",   "cpu-set",
                                           "cpu-list", "cpus-per", "rankfile"};

std::vector<std::string> words_of(pid_t process, const char* file, char separator) {
  std::ifstream stream(fmt::format("/proc/{}/{}", process, file));
  std::vector<std::string> words;
  for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
  return words;
}

/// 0 if it is not known.
pid_t parent_of(pid_t process) {
  for (const std::string& line : words_of(process, "status", '\n')) {
    if (line.starts_with("PPid:")) return std::stoi(line.substr(5));
  }
  return 0;
}

bool is_in_a_rank(pid_t process) {
  const std::vector<std::string> variables = words_of(process, "environ", '\0');
  return std::any_of(variables.begin(), variables.end(), [](const std::string& variable) {
    return variable.starts_with("OMPI_COMM_WORLD_SIZE=");
  });
}

bool is_binding_option(const std::string& word) {
  return std::ranges::any_of(binding_options, [&](const std::string& name) {
    return word.starts_with("--" + name) || word.starts_with("-" + name);
  });
}

}  // namespace

cpu_set_t cores_of(pid_t process) {
  cpu_set_t cores = {};
  sched_getaffinity(process, sizeof cores, &cores);
  return cores;
}

Binding find_binding() {
  if (environment("OMPI_COMM_WORLD_SIZE").empty()) return {};
  const cpu_set_t own = cores_of(0);
  pid_t launcher = getppid();
  for (; is_in_a_rank(launcher); launcher = parent_of(launcher)) {
    const cpu_set_t of_script = cores_of(launcher);
    if (!CPU_EQUAL(&of_script, &own)) return {};
  }
  const auto is_set = [](const char* variable) { return !environment(variable).empty(); };
  const std::vector<std::string> command = words_of(launcher, "cmdline", '\0');
  return {cores_of(launcher), std::ranges::any_of(binding_variables, is_set) ||
                                  std::any_of(command.begin(), command.end(), is_binding_option)};
}

}  // namespace ferry
