#include "distributed/binding.hpp"

#include <algorithm>
#include <vector>

#include "platform/environment.hpp"
#include "platform/process/processes.hpp"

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

bool is_in_a_rank(core::ProcessId process) {
  const std::vector<std::string> variables = core::environment_of(process);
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

Binding find_binding() {
  if (environment("OMPI_COMM_WORLD_SIZE").empty()) return {};
  const core::CoreSet own = core::own_cores();
  core::ProcessId launcher = core::parent_process();
  for (; is_in_a_rank(launcher); launcher = core::parent_of(launcher)) {
    if (core::cores_of(launcher) != own) return {};
  }
  const auto is_set = [](const char* variable) { return !environment(variable).empty(); };
  const std::vector<std::string> command = core::command_of(launcher);
  return {core::cores_of(launcher),
          std::ranges::any_of(binding_variables, is_set) ||
              std::any_of(command.begin(), command.end(), is_binding_option)};
}

}  // namespace ferry
