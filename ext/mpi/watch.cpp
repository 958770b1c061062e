#include "watch.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>

#include "base/environment.hpp"

namespace ferry::core::mpi {
namespace {

constexpr int beat_numbers = 2, tag = 0;

double patience_seconds() {
  const double asked = std::strtod(environment("FERRY_RANK_TIMEOUT").c_str(), nullptr);
  return asked > 0 ? asked : 20;
}

}  // namespace

Watch::Watch(MPI_Comm ring) : ring_(ring), patience_seconds_(patience_seconds()) {
  int size = 0;
  MPI_Comm_rank(ring, &rank_);
  MPI_Comm_size(ring, &size);
  before_ = (rank_ + size - 1) % size;
  after_ = (rank_ + 1) % size;
}

void Watch::tick(int64_t exchanges, bool is_leaving) {
  int is_sent = 0;
  MPI_Test(&sending_, &is_sent, MPI_STATUS_IGNORE);
  if (is_sent != 0) {
    sent_ = {is_leaving ? leaving : working, exchanges};
    MPI_Isend(&sent_, beat_numbers, MPI_INT64_T, after_, tag, ring_, &sending_);
  }

  ++silent_ticks_;
  for (int is_there = 1; is_there != 0 && heard_.phase != closed;) {
    MPI_Iprobe(before_, tag, ring_, &is_there, MPI_STATUS_IGNORE);
    if (is_there != 0) receive();
  }
  if (heard_.phase == leaving && heard_.exchanges < exchanges) {
    end_job("has finished while others wait for it. Every rank must take the same steps");
  }
  if (heard_.phase != closed &&
      std::chrono::duration<double>(silent_ticks_ * period).count() > patience_seconds_) {
    end_job(fmt::format(
        "has not answered for {} s: it has died, or its machine cannot be reached. If it was only "
        "paused, set FERRY_RANK_TIMEOUT to more seconds",
        patience_seconds_));
  }
}

void Watch::close() {
  const Beat last = {closed};
  std::array<MPI_Request, 2> sends = {sending_};
  MPI_Isend(&last, beat_numbers, MPI_INT64_T, after_, tag, ring_, &sends[1]);
  while (heard_.phase != closed) receive();
  MPI_Waitall(sends.size(), sends.data(), MPI_STATUSES_IGNORE);
}

void Watch::receive() {
  MPI_Recv(&heard_, beat_numbers, MPI_INT64_T, before_, tag, ring_, MPI_STATUS_IGNORE);
  silent_ticks_ = 0;
}

void Watch::end_job(const std::string& complaint) const {
  fmt::print(stderr, "ferry: rank {} is ending the job, because rank {} {}.\n", rank_, before_,
             complaint);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::abort();
}

}  // namespace ferry::core::mpi
