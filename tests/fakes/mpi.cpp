// Preloaded, it makes the real MPI CUDA-aware: a collective asks the driver where its buffer lies.
//
// Settings: fault (stall: broadcasts never finish).

#include <mpi.h>

#include "fake.hpp"

namespace {

void ask_driver_about(void* buffer) {
  constexpr int memory_type = 2;
  int answer = 0;
  const auto ask = fake::in_driver<int(void*, int, void*)>("cuPointerGetAttribute");
  if (ask != nullptr) ask(&answer, memory_type, buffer);
}

}  // namespace

EXPORT int MPI_Iallreduce(const void* from, void* to, int count, MPI_Datatype type,
                          MPI_Op operation, MPI_Comm ranks, MPI_Request* request) {
  ask_driver_about(to);
  return PMPI_Iallreduce(from, to, count, type, operation, ranks, request);
}

EXPORT int MPI_Ibcast(void* values, int count, MPI_Datatype type, int root, MPI_Comm ranks,
                      MPI_Request* request) {
  ask_driver_about(values);
  if (fake::has_fault("stall")) return PMPI_Irecv(values, count, type, root, 0, ranks, request);
  return PMPI_Ibcast(values, count, type, root, ranks, request);
}
