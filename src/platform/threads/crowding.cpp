#include "platform/threads/crowding.hpp"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <fstream>
#include <thread>

#include "platform/environment.hpp"
#include "platform/limits/cores.hpp"
#include "platform/limits/memory.hpp"
#include "platform/threads/threads.hpp"

namespace ferry::core {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto between_looks = 50ms;
/// How long threads go on sleeping after the cores were last seen to be crowded.
constexpr auto calm_needed = 300ms;
/// The share of its time that a thread may wait for a core. A fair share of one is a half.
constexpr double longest_wait = 0.2;
/// Less than a time slice is only the delay of waking up.
constexpr int64_t shortest_telling_ns = 1'000'000;

std::atomic<Clock::time_point> crowded_until = Clock::time_point();
std::atomic<bool> has_sleepers = false;

[[maybe_unused]] const int watching_for_forks =
    pthread_atfork(nullptr, nullptr, [] { has_sleepers = false; });

struct Nanoseconds {
  int64_t running = 0, waiting = 0;
};

/// This thread's since it last asked. Zeros if the system does not say.
Nanoseconds time_since_last_look() noexcept {
  thread_local Nanoseconds last;
  Nanoseconds now = last;
  try {
    std::ifstream("/proc/thread-self/schedstat") >> now.running >> now.waiting;
  } catch (const std::exception&) {
    return {};
  }
  const Nanoseconds passed = {now.running - last.running, now.waiting - last.waiting};
  last = now;
  return passed;
}

/// One thread without a core holds up all the others.
bool team_waits_for_cores(int threads) {
  int64_t waiting = 0, ready = 0;
#pragma omp parallel num_threads(threads) reduction(max : waiting, ready)
  {
    const Nanoseconds passed = time_since_last_look();
    waiting = passed.waiting;
    ready = passed.running + passed.waiting;
  }
  return waiting > shortest_telling_ns &&
         static_cast<double>(waiting) > longest_wait * static_cast<double>(ready);
}

/// libgomp reads OMP_WAIT_POLICY only when it is loaded, which may be long before ferry is. But as
/// its manual says under GOMP_SPINCOUNT, it hardly spins while it has more threads than cores. So
/// this keeps a team that does nothing.
void outnumber_cores(int sleepers) {
  pthread_setname_np(pthread_self(), "ferry-sleeper");
  // They must not take the last threads that the program could start.
  if (!why_threads_cannot_start(2 * sleepers)) {
    omp_set_dynamic(0);
    gather_team(1 + sleepers);
  }
  while (is_crowded()) std::this_thread::sleep_until(crowded_until.load());
  has_sleepers = false;
}

/// LLVM's and Intel's runtimes have a setting for it, which belongs to the calling thread.
void set_block_time(bool crowded) {
  static const auto get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "kmp_get_blocktime"));
  static const auto set = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "kmp_set_blocktime"));
  if (get == nullptr || set == nullptr) return;
  thread_local int usual = -1;
  if (crowded && usual < 0) {
    usual = get();
    set(0);
  } else if (!crowded && usual >= 0) {
    set(usual);
    usual = -1;
  }
}

}  // namespace

bool is_crowded() { return Clock::now() < crowded_until.load(); }

void adapt_to_crowding(int threads) {
  thread_local Clock::time_point next_look = Clock::now() + between_looks;
  if (Clock::now() < next_look) return;
  if (!environment("OMP_WAIT_POLICY").empty()) {
    next_look = Clock::time_point::max();
    return;
  }
  if (team_waits_for_cores(threads)) crowded_until = Clock::now() + calm_needed;
  next_look = Clock::now() + between_looks;

  const int sleepers = cores_known_to_openmp() + 1 - threads;
  set_block_time(is_crowded());
  if (!is_crowded() || sleepers <= 0 || has_sleepers) return;
  if (!can_afford_threads(sleepers + 1) || has_sleepers.exchange(true)) return;
  try {
    std::thread(outnumber_cores, sleepers).detach();
  } catch (const std::system_error&) {
    has_sleepers = false;
  }
}

}  // namespace ferry::core
