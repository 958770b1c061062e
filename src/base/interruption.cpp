#include "base/interruption.hpp"

#include <utility>

#include "platform/forks.hpp"

namespace ferry::core {
namespace {

thread_local InterruptCheck current_check = nullptr;
thread_local void* check_context = nullptr;
thread_local bool is_in_locked_check = false;

}  // namespace

void set_interrupt_check(InterruptCheck check, void* context) {
  current_check = check;
  check_context = context;
}

void stop_if_interrupted() {
  // The check may wait for the thread that forks, as for Python's lock, while that waits for this.
  if (current_check == nullptr || is_keeping_a_fork_waiting()) return;
  struct Asking {
    bool before = std::exchange(is_in_locked_check, is_holding_off_forks());
    ~Asking() { is_in_locked_check = before; }
  } const asking;
  if (current_check(check_context) != 0) throw Interruption();
}

void refuse_call_from_locked_check() {
  if (!is_in_locked_check) return;
  throw Error(
      "No model can be loaded or run from a signal's handler or an interrupt check while the same "
      "thread is compiling or tuning. Note the signal there, and make the call afterwards.");
}

}  // namespace ferry::core
