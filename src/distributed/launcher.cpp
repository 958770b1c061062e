#include "distributed/launcher.hpp"

#include <fmt/format.h>

#include <charconv>

#include "platform/environment.hpp"

namespace ferry {
namespace {

using core::environment;

enum class Launcher : uint8_t { open_mpi, pmi, slurm };

struct Launch {
  Launcher launcher;
  const char* variable;
  int tasks = 0;
};

/// mpirun comes before Slurm, whose step under it counts only mpirun's daemons.
constexpr Launch known_launches[] = {{Launcher::open_mpi, "OMPI_COMM_WORLD_SIZE"},
                                     {Launcher::pmi, "PMI_SIZE"},
                                     {Launcher::slurm, "SLURM_STEP_NUM_TASKS"},
                                     {Launcher::slurm, "SLURM_NTASKS"}};

std::optional<Launch> find_launch() {
  for (Launch launch : known_launches) {
    const std::string text = environment(launch.variable);
    if (text.empty()) continue;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), launch.tasks);
    if (error == std::errc() && end == text.data() + text.size() && launch.tasks > 0) return launch;
    throw Error(fmt::format("{} should be a number of tasks, and is '{}'. Unset it to run alone.",
                            launch.variable, text));
  }
  return std::nullopt;
}

[[noreturn]] void refuse(const Launch& launch, const std::string& fault, const std::string& fix) {
  throw Error(fmt::format(
      "{}={} says that this is one of {} tasks, but {}. Each would train by itself, so ferry "
      "stops. {}",
      launch.variable, launch.tasks, launch.tasks, fault, fix));
}

std::string how_to_launch(const Launch& launch, const core::ExtensionStatus& mpi) {
  if (launch.launcher == Launcher::slurm) {
    return "Start them with `srun --mpi=pmix` or with mpirun; for one process, use `srun -n 1`.";
  }
  return fmt::format("Start them with the mpirun of the MPI that ferry uses, {} at {}.",
                     mpi.version, mpi.path);
}

}  // namespace

core::Communicator* join_launched_ranks() {
  const std::optional<Launch> launch = find_launch();
  if (!launch) return nullptr;
  // One task needs no MPI. Under mpirun it gets it all the same, so that a set-up can be tried.
  const bool is_alone = launch->tasks == 1;
  if (is_alone && launch->launcher != Launcher::open_mpi) return nullptr;

  const core::ExtensionStatus mpi = core::extension_status("mpi");
  if (!mpi.functional && is_alone) return nullptr;
  if (!mpi.functional) refuse(*launch, "the mpi extension does not work: " + mpi.reason, mpi.fix);
  // Open MPI would not return from starting, and its message does not say what to do.
  if (launch->launcher == Launcher::slurm && environment("PMIX_RANK").empty() &&
      environment("PMI_RANK").empty()) {
    refuse(*launch, "Slurm has given MPI no way to find the others", how_to_launch(*launch, mpi));
  }

  core::Communicator& ranks = static_cast<core::MpiLibrary&>(core::extension_named("mpi")).join();
  if (ranks.size() == launch->tasks) return &ranks;
  ranks.leave();
  refuse(*launch, fmt::format("MPI finds {}", ranks.size()), how_to_launch(*launch, mpi));
}

}  // namespace ferry
