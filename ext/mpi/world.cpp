// Every call that involves another rank is non-blocking, and is made under one lock. So MPI need
// not be thread-safe, and no wait can keep the watch from running.
//
// Collectives that do not match may hang or mix up their data, in MPI and NCCL alike. So each is
// first announced, by a small allreduce that always matches, and starts once all ranks have
// announced the same.

#include "world.hpp"

#include <fmt/format.h>
#include <mpi.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <list>
#include <thread>

#include "plugins/watchdog.hpp"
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

/// For the blocking calls that start and finish MPI, when there is no ring to keep watch.
Watchdog::Check exit_if_stalled(const char* what, const char* cause) {
  return [what, cause, limit = StallLimit()](double seconds) {
    if (seconds <= limit.seconds) return;
    std::fprintf(stderr, "ferry: %s. %s\n", limit.complaint(what).c_str(), cause);
    std::_Exit(EXIT_FAILURE);
  };
}

/// Requests that have finished become null, so it may be asked again.
bool have_finished(Requests& requests) {
  int finished = 0;
  MPI_Testall(static_cast<int>(requests.size()), requests.data(), &finished, MPI_STATUSES_IGNORE);
  return finished != 0;
}

/// Something that all the ranks do together.
struct Operation {
  std::string intent;
  /// Starts what moves the data. A meeting has none.
  std::function<Requests()> launch;

  enum class Phase : uint8_t { announced, launched, done } phase = Phase::announced;
  /// The hash and its complement, whose maxima over the ranks give the greatest hash and the least.
  std::array<int64_t, 2> extremes = {};
  Requests requests = {};
  int64_t ticks_in_phase = 0;
};

class World final : public Communicator {
 public:
  World() {
    MPI_Comm_rank(ring_, &rank_);
    MPI_Comm_size(ring_, &size_);
    MPI_Comm_split_type(ring_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine_);
    MPI_Comm_rank(machine_, &local_rank_);
    background_ = std::thread([this] { work_in_background(); });
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int local_rank() const override { return local_rank_; }

  Wait start(const Exchange& exchange, const void* from, void* to, Among among) override {
    const bool broadcasts = exchange.kind == Exchange::Kind::broadcast;
    if (broadcasts && rank_ == exchange.root && from != to) std::memcpy(to, from, exchange.bytes());
    const MPI_Comm ranks = among == Among::all ? all_ : machine_;
    const auto operation = announce(exchange, [=] { return launch(exchange, from, to, ranks); });
    has_work_.notify_one();
    return [this, operation] { wait_for(*operation); };
  }

  void meet(const Exchange& exchange) override { wait_for(*announce(exchange, nullptr)); }

  void leave() override {
    meet({.intent = "has finished"});
    abandon();
    const Watchdog limit(exit_if_stalled("MPI has been finishing", "Another rank may have died."));
    watch_.close();
    for (MPI_Comm* communicator : {&machine_, &all_, &ring_}) MPI_Comm_free(communicator);
    if (owns_mpi_) MPI_Finalize();
  }

  void abandon() override {
    {
      const std::lock_guard lock(mutex_);
      has_stopped_ = true;
    }
    has_work_.notify_one();
    if (background_.joinable()) background_.join();
  }

  void end_job(const std::string& reason) override {
    const std::lock_guard lock(mutex_);
    abort_job(rank_, reason);
  }

 private:
  using Phase = Operation::Phase;

  static Requests launch(const Exchange& exchange, const void* from, void* to, MPI_Comm ranks) {
    Requests requests;
    for (int64_t done = 0; done < exchange.bytes(); done += most_bytes_at_once) {
      const auto bytes = static_cast<int>(std::min(most_bytes_at_once, exchange.bytes() - done));
      void* result = static_cast<char*>(to) + done;
      if (exchange.kind == Exchange::Kind::broadcast) {
        MPI_Ibcast(result, bytes, MPI_BYTE, exchange.root, ranks, &requests.emplace_back());
      } else {
        MPI_Iallreduce(from == to ? MPI_IN_PLACE : static_cast<const char*>(from) + done, result,
                       bytes / size_of(exchange.dtype), type_of(exchange.dtype),
                       operation_of(exchange.kind), ranks, &requests.emplace_back());
      }
    }
    return requests;
  }

  void require_running() const {
    if (has_stopped_) throw Error("A step cannot run once its Ranks is gone.");
  }

  std::shared_ptr<Operation> announce(const Exchange& exchange, std::function<Requests()> launch) {
    const auto hash = static_cast<int64_t>(std::hash<std::string>()(
        Key().add(exchange.kind, exchange.dtype, exchange.count, exchange.root).bytes() +
        exchange.intent));
    auto operation = std::make_shared<Operation>(Operation{
        .intent = exchange.intent, .launch = std::move(launch), .extremes = {hash, ~hash}});
    const std::lock_guard lock(mutex_);
    require_running();
    MPI_Iallreduce(MPI_IN_PLACE, operation->extremes.data(), 2, MPI_INT64_T, MPI_MAX, ring_,
                   &operation->requests.emplace_back());
    pending_.push_back(operation);
    return operation;
  }

  /// Operations are launched in the order of their announcements, which is the same on all ranks.
  void advance() {
    for (const std::shared_ptr<Operation>& operation : pending_) {
      if (operation->phase != Phase::announced) continue;
      if (!have_finished(operation->requests)) break;
      if (operation->extremes[0] != ~operation->extremes[1]) end_out_of_step(operation->intent);
      if (operation->launch) operation->requests = operation->launch();
      operation->phase = Phase::launched;
      operation->ticks_in_phase = 0;
    }
    // Testing one makes progress with them all.
    while (!pending_.empty() && pending_.front()->phase == Phase::launched &&
           have_finished(pending_.front()->requests)) {
      pending_.front()->phase = Phase::done;
      pending_.pop_front();
    }
  }

  /// Every rank gets here, having launched the same operations before.
  [[noreturn]] void end_out_of_step(const std::string& intent) {
    using Text = std::array<char, 256>;
    std::vector<Text> intents(size_);
    intent.copy(intents[rank_].data(), sizeof(Text) - 1);
    Requests gathering(1);
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, intents.data(), sizeof(Text), MPI_CHAR, all_,
                   gathering.data());
    // The others only stand in for rank 0, so that the message comes once.
    const auto turn = Clock::now() + (rank_ == 0 ? 0s : 5s);
    while (!have_finished(gathering) || Clock::now() < turn) {
      keep_watch();
      std::this_thread::sleep_for(polling_interval);
    }
    int other = size_ - 1;
    while (other > 1 && intents[other] == intents[0]) --other;
    abort_job(rank_, fmt::format("the ranks are out of step: rank 0 {}, but rank {} {}. Every rank "
                                 "must take the same steps, in the same order",
                                 intents[0].data(), other, intents[other].data()));
  }

  void wait_for(const Operation& operation) {
    for (const auto began = Clock::now();;) {
      {
        const std::lock_guard lock(mutex_);
        require_running();
        advance();
        if (operation.phase == Phase::done) return;
        // This thread may take the lock so often that the other hardly gets it.
        keep_watch();
      }
      Clock::now() - began < eager_wait ? std::this_thread::yield()
                                        : std::this_thread::sleep_for(polling_interval);
    }
  }

  void keep_watch() {
    if (Clock::now() < next_tick_) return;
    watch_.tick();
    if (!pending_.empty()) check_for_stall(*pending_.front());
    next_tick_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(Watch::period);
  }

  void check_for_stall(Operation& oldest) const {
    if ((++oldest.ticks_in_phase * Watch::period).count() <= stall_limit_.seconds) return;
    if (oldest.phase == Phase::launched) {
      abort_job(rank_, stall_limit_.complaint("an exchange over MPI has stalled") +
                           ". Check the network between the machines");
    }
    // A rank that answers may be testing or saving, and ending the job would lose that work.
    std::fprintf(stderr, "ferry: rank %d %s, and is still waiting for a rank that is busy.\n",
                 rank_, oldest.intent.c_str());
    oldest.ticks_in_phase = 0;
  }

  void work_in_background() {
    std::unique_lock lock(mutex_);
    while (!has_stopped_) {
      keep_watch();
      advance();
      has_work_.wait_until(lock, pending_.empty() ? next_tick_ : Clock::now() + polling_interval);
    }
  }

  const bool owns_mpi_ = start_mpi();
  /// Announcements run ahead of the data, and so share the ring's communicator and not theirs.
  MPI_Comm ring_ = new_communicator(), all_ = new_communicator(), machine_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1, local_rank_ = 0;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::list<std::shared_ptr<Operation>> pending_;
  bool has_stopped_ = false;
  Watch watch_{ring_};
  StallLimit stall_limit_;
  Clock::time_point next_tick_;
  std::thread background_;
};

}  // namespace

Communicator& join_world() {
  const Watchdog limit(exit_if_stalled(
      "this rank has waited for the others to join the job",
      "One has ended or cannot be reached, or has not made its Ranks at the start of main."));
  return *new World;
}

}  // namespace ferry::core::mpi
