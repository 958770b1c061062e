// Every call that involves another rank is non-blocking, and is made under one lock. So MPI need
// not be thread-safe, and no wait can keep the watch from running.

#include "world.hpp"

#include <mpi.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <list>
#include <thread>

#include "watch.hpp"

namespace ferry::core::mpi {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Requests = std::vector<MPI_Request>;

/// MPI counts in ints.
constexpr int64_t most_bytes_at_once = 1 << 30;
/// MPI moves data only while it is called. This is often enough to keep a network busy, and seldom
/// enough to leave the core to the backward pass.
constexpr auto polling_interval = 200us;
/// A wait polls without sleeping for this long. One that lasts longer is for a rank that is busy.
constexpr auto eager_wait = 20ms;

MPI_Datatype type_of(DType dtype) {
  if (is_floating(dtype)) return dtype == DType::f64 ? MPI_DOUBLE : MPI_FLOAT;
  return dtype == DType::i64 ? MPI_INT64_T : MPI_INT32_T;
}

MPI_Op operation_of(Exchange::Kind kind) {
  if (kind == Exchange::Kind::sum) return MPI_SUM;
  return kind == Exchange::Kind::max ? MPI_MAX : MPI_MIN;
}

/// Returns whether it was ferry that started it.
bool start_mpi() {
  int has_started = 0, has_finished = 0, threading = 0;
  MPI_Initialized(&has_started);
  MPI_Finalized(&has_finished);
  if (has_finished != 0) {
    throw Error("MPI has finished, and cannot start again. Keep one Ranks for the whole of main.");
  }
  const int needed = has_started != 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
  if (has_started == 0) MPI_Init_thread(nullptr, nullptr, needed, &threading);
  MPI_Query_thread(&threading);
  if (threading < needed) {
    throw Error(
        "ferry calls MPI from a thread of its own. Use an MPI that was built for threads, and if "
        "your program starts it, ask MPI_Init_thread for MPI_THREAD_MULTIPLE.");
  }
  return has_started == 0;
}

/// With the same ranks as the world, and messages that are its own.
MPI_Comm new_communicator() {
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
  MPI_Comm_set_errhandler(communicator, MPI_ERRORS_ARE_FATAL);
  return communicator;
}

class World final : public Communicator {
 public:
  World() {
    MPI_Comm_rank(ring_, &rank_);
    MPI_Comm_size(ring_, &size_);
    MPI_Comm& machine = communicator_of(Queue::machine);
    MPI_Comm_split_type(ring_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank_);
    background_ = std::thread([this] { work_in_background(); });
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int local_rank() const override { return local_rank_; }

  Wait start(const Exchange& exchange, const void* from, void* to, Queue queue) override {
    const bool broadcasts = exchange.kind == Exchange::Kind::broadcast;
    if (broadcasts && rank_ == exchange.root && from != to) std::memcpy(to, from, exchange.bytes());
    const std::lock_guard lock(mutex_);
    if (is_leaving_) throw Error("A step cannot run once its Ranks is gone.");
    // A GPU may still be working through its queue while a failed program ends.
    if (has_stopped_) return [] {};
    const auto requests = std::make_shared<Requests>();
    for (int64_t done = 0; done < exchange.bytes(); done += most_bytes_at_once) {
      const auto bytes = static_cast<int>(std::min(most_bytes_at_once, exchange.bytes() - done));
      void* result = static_cast<char*>(to) + done;
      if (broadcasts) {
        MPI_Ibcast(result, bytes, MPI_BYTE, exchange.root, communicator_of(queue),
                   &requests->emplace_back());
      } else {
        MPI_Iallreduce(from == to ? MPI_IN_PLACE : static_cast<const char*>(from) + done, result,
                       bytes / size_of(exchange.dtype), type_of(exchange.dtype),
                       operation_of(exchange.kind), communicator_of(queue),
                       &requests->emplace_back());
      }
    }
    ++exchanges_;
    pending_.push_back(requests);
    has_work_.notify_one();
    return [this, requests] { wait_for(*requests); };
  }

  void leave() override {
    Requests barrier(1);
    {
      const std::lock_guard lock(mutex_);
      is_leaving_ = true;
      MPI_Ibarrier(ring_, barrier.data());
    }
    wait_for(barrier);
    abandon();
    watch_.close();
    for (MPI_Comm& communicator : queues_) MPI_Comm_free(&communicator);
    MPI_Comm_free(&ring_);
    if (owns_mpi_) MPI_Finalize();
  }

  void abandon() override {
    {
      const std::lock_guard lock(mutex_);
      has_stopped_ = true;
    }
    has_work_.notify_one();
    background_.join();
  }

 private:
  MPI_Comm& communicator_of(Queue queue) { return queues_[static_cast<size_t>(queue)]; }

  /// Requests that have finished become null, so it may be asked again.
  static bool have_finished(Requests& requests) {
    int finished = 0;
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &finished, MPI_STATUSES_IGNORE);
    return finished != 0;
  }

  void wait_for(Requests& requests) {
    for (const auto began = Clock::now();;) {
      {
        const std::lock_guard lock(mutex_);
        if (has_stopped_ || have_finished(requests)) return;
        // This thread may take the lock so often that the other hardly gets it.
        keep_watch();
      }
      Clock::now() - began < eager_wait ? std::this_thread::yield()
                                        : std::this_thread::sleep_for(polling_interval);
    }
  }

  void keep_watch() {
    if (Clock::now() < next_tick_) return;
    watch_.tick(exchanges_, is_leaving_);
    next_tick_ = Clock::now() + Watch::period;
  }

  void work_in_background() {
    std::unique_lock lock(mutex_);
    while (!has_stopped_) {
      keep_watch();
      // Testing one makes progress with them all.
      while (!pending_.empty() && have_finished(*pending_.front())) pending_.pop_front();
      has_work_.wait_until(lock, pending_.empty() ? next_tick_ : Clock::now() + polling_interval);
    }
  }

  const bool owns_mpi_ = start_mpi();
  MPI_Comm ring_ = new_communicator();
  std::array<MPI_Comm, 3> queues_ = {new_communicator(), new_communicator(), MPI_COMM_NULL};
  int rank_ = 0, size_ = 1, local_rank_ = 0;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::list<std::shared_ptr<Requests>> pending_;
  int64_t exchanges_ = 0;
  bool is_leaving_ = false, has_stopped_ = false;
  Watch watch_{ring_};
  Clock::time_point next_tick_;
  std::thread background_;
};

}  // namespace

Communicator& join_world() { return *new World; }

}  // namespace ferry::core::mpi
