#include "watch.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>

#include "platform/environment.hpp"

namespace ferry::core::mpi {
namespace {

/// The tags of messages that are otherwise empty.
constexpr int beat = 0, last_beat = 1;

double patience_seconds() {
  const double asked = std::strtod(environment("FERRY_RANK_TIMEOUT").c_str(), nullptr);
  return asked > 0 ? asked : 20;
}

}  // namespace

void abort_job(int rank, const std::string& reason) {
  std::fprintf(stderr, "ferry: rank %d is ending the job, because %s.\n", rank, reason.c_str());
  int has_finished = 0;
  MPI_Finalized(&has_finished);
  if (has_finished == 0) MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

Watch::Watch(MPI_Comm ring) : ring_(ring), patience_seconds_(patience_seconds()) {
  int size = 0;
  MPI_Comm_rank(ring, &rank_);
  MPI_Comm_size(ring, &size);
  before_ = (rank_ + size - 1) % size;
  after_ = (rank_ + 1) % size;
}

void Watch::tick() {
  int is_sent = 0;
  MPI_Test(&sending_, &is_sent, MPI_STATUS_IGNORE);
  if (is_sent != 0) MPI_Isend(nullptr, 0, MPI_BYTE, after_, beat, ring_, &sending_);

  ++silent_ticks_;
  for (int is_there = 1; is_there != 0;) {
    MPI_Iprobe(before_, MPI_ANY_TAG, ring_, &is_there, MPI_STATUS_IGNORE);
    if (is_there != 0) receive();
  }
  if ((silent_ticks_ * period).count() > patience_seconds_) {
    abort_job(rank_, fmt::format("rank {} has not answered for {} s: it has failed or died, or its "
                                 "machine cannot be reached. If it was only paused, set "
                                 "FERRY_RANK_TIMEOUT to more seconds",
                                 before_, patience_seconds_));
  }
}

void Watch::close() {
  std::array<MPI_Request, 2> sends = {sending_};
  MPI_Isend(nullptr, 0, MPI_BYTE, after_, last_beat, ring_, &sends[1]);
  while (!has_heard_last_beat_) receive();
  MPI_Waitall(sends.size(), sends.data(), MPI_STATUSES_IGNORE);
}

void Watch::receive() {
  MPI_Status status;
  MPI_Recv(nullptr, 0, MPI_BYTE, before_, MPI_ANY_TAG, ring_, &status);
  has_heard_last_beat_ = status.MPI_TAG == last_beat;
  silent_ticks_ = 0;
}

}  // namespace ferry::core::mpi
