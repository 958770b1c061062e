#pragma once

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <string>

namespace ferry::core::mpi {

/// Prints the reason, which completes "because", and ends every rank.
[[noreturn]] void abort_job(int rank, const std::string& reason);

/// A rank would wait for ever for one that has died, unless the launcher ends the job, as srun by
/// default does not. So the ranks stand in a ring, and each listens for the one before it.
class Watch {
 public:
  static constexpr std::chrono::duration<double> period{0.5};

  explicit Watch(MPI_Comm ring);

  /// Called once in each period. Ends the job if the rank before is silent.
  void tick();
  /// Once all the ranks are leaving: receives what is still on its way.
  void close();

 private:
  void receive();

  MPI_Comm ring_;
  int rank_ = 0, before_ = 0, after_ = 0;
  double patience_seconds_;
  /// Ticks and not the clock, so that a job that was suspended as a whole carries on.
  int64_t silent_ticks_ = 0;
  bool has_heard_last_beat_ = false;
  MPI_Request sending_ = MPI_REQUEST_NULL;
};

}  // namespace ferry::core::mpi
