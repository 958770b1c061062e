#include "platform/threads/threads.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cctype>
#include <cstring>
#include <ctime>
#include <mutex>
#include <sstream>
#include <vector>

#include "platform/environment.hpp"

namespace ferry::core {
namespace {

/// 0 for the default. The variable's unit is kibibytes unless a letter says otherwise.
size_t openmp_stack_bytes() {
  std::istringstream text(environment("OMP_STACKSIZE"));
  size_t size = 0;
  char unit = 'k';
  text >> size >> unit;
  const size_t power = std::string_view("bkmg").find(static_cast<char>(std::tolower(unit)));
  return power == std::string_view::npos ? 0 : size << (10 * power);
}

struct Trial {
  std::mutex* gate;
  pthread_t thread = {};
  long id = 0;
};

void* wait_at_gate(void* argument) {
  Trial& trial = *static_cast<Trial*>(argument);
  trial.id = ::syscall(SYS_gettid);
  const std::lock_guard lock(*trial.gate);
  return nullptr;
}

}  // namespace

std::optional<std::string> why_threads_cannot_start(int count) {
  if (count <= 0) return {};
  std::mutex gate;
  std::vector<Trial> trials(count, {&gate});
  const size_t stack_bytes = openmp_stack_bytes();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (stack_bytes > 0) pthread_attr_setstacksize(&attributes, stack_bytes);
  int error = 0, started = 0;
  for (const std::lock_guard lock(gate); started < count; ++started) {
    error = pthread_create(&trials[started].thread, &attributes, wait_at_gate, &trials[started]);
    if (error != 0) break;
  }
  pthread_attr_destroy(&attributes);
  trials.resize(started);
  for (const Trial& trial : trials) {
    pthread_join(trial.thread, nullptr);
    // A thread counts against the limits until a moment after it can be joined.
    for (int tries = 0; tries < 1000 && ::syscall(SYS_tgkill, ::getpid(), trial.id, 0) == 0;
         ++tries) {
      ::usleep(100);
    }
  }
  if (error == 0) return {};
  return std::strerror(error);
}

void gather_team(int threads) {
  // The compiler would drop an empty region.
  std::atomic<int> members = 0;
#pragma omp parallel num_threads(threads)
  ++members;
}

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace ferry::core
