#include "platform/process/signals.hpp"

#include <atomic>
#include <csignal>
#include <cstring>
#include <ctime>
#include <mutex>

namespace ferry::core {
namespace {

constexpr int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
/// `timeout` and job launchers signal a process and its group, so one request can arrive twice.
constexpr int64_t echo_ms = 1000;

// The handler may touch nothing but these two.
std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_signal_ms = 0;
static_assert(std::atomic<int64_t>::is_always_lock_free);

std::mutex listeners_mutex;
int listeners = 0;
struct sigaction earlier_actions[std::size(stop_signals)];

int64_t now_ms() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

void on_signal(int number) {
  if (first_signal == 0) {
    first_signal_ms = now_ms();
    first_signal = number;
  } else if (number == SIGINT && now_ms() - first_signal_ms > echo_ms) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

void start_noting_stop_signals() {
  const std::lock_guard lock(listeners_mutex);
  if (listeners++ > 0) return;
  first_signal = 0;
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < std::size(stop_signals); ++i) {
    ::sigaction(stop_signals[i], nullptr, &earlier_actions[i]);
    // Under nohup, the end of the terminal is no reason to stop.
    if (stop_signals[i] == SIGHUP && earlier_actions[i].sa_handler == SIG_IGN) continue;
    ::sigaction(stop_signals[i], &action, nullptr);
  }
}

void stop_noting_stop_signals() {
  const std::lock_guard lock(listeners_mutex);
  if (--listeners > 0) return;
  for (size_t i = 0; i < std::size(stop_signals); ++i) {
    ::sigaction(stop_signals[i], &earlier_actions[i], nullptr);
  }
}

int first_stop_signal() { return first_signal; }

const char* stop_signal_name(int number) {
  return number == SIGINT ? "SIGINT" : number == SIGHUP ? "SIGHUP" : "SIGTERM";
}

std::string signal_description(int number) { return strsignal(number); }

void survive_broken_pipes() { std::signal(SIGPIPE, SIG_IGN); }

}  // namespace ferry::core
