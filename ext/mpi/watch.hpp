#pragma once

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <string>

namespace ferry::core::mpi {

/// A rank would wait for ever for one that has died, unless the launcher ends the job, as srun by
/// default does not. So the ranks stand in a ring, and each listens for the one before it.
class Watch {
 public:
  static constexpr std::chrono::milliseconds period{500};

  explicit Watch(MPI_Comm ring);

  /// Called once in each period, with the number of exchanges that this rank has started. Ends the
  /// job if the rank before is silent, or is leaving without having started as many.
  void tick(int64_t exchanges, bool is_leaving);
  /// Once all the ranks are leaving: receives what is still on its way.
  void close();

 private:
  enum Phase : int64_t { working, leaving, closed };
  struct Beat {
    int64_t phase = working, exchanges = 0;
  };

  void receive();
  [[noreturn]] void end_job(const std::string& complaint) const;

  MPI_Comm ring_;
  int rank_ = 0, before_ = 0, after_ = 0;
  double patience_seconds_;
  /// Ticks and not the clock, so that a job that was suspended as a whole carries on.
  int64_t silent_ticks_ = 0;
  Beat sent_, heard_;
  MPI_Request sending_ = MPI_REQUEST_NULL;
};

}  // namespace ferry::core::mpi
