#include <mpi.h>

#include "platform/shared_library.hpp"
#include "world.hpp"

namespace ferry::core::mpi {
namespace {

/// "Open MPI v4.1.4", without the details of the build that follow.
std::string version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  const std::string all = text;
  return all.substr(0, all.find_first_of(",\n"));
}

std::string path() {
  return library_holding(reinterpret_cast<void*>(&MPI_Get_library_version)).value_or("");
}

class MpiExtension final : public MpiLibrary {
 public:
  /// There is no trial in a child: MPI starts only once in a process, and under a launcher the
  /// child would take its parent's place in the job.
  ExtensionStatus status() override { return {true, path(), version()}; }

  Communicator& join() override { return join_world(); }
};

}  // namespace
}  // namespace ferry::core::mpi

FERRY_MODULE(ferry::core::mpi::MpiExtension);
