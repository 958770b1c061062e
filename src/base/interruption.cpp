#include "base/interruption.hpp"

#include "ferry/error.hpp"

namespace ferry::core {
namespace {

thread_local InterruptCheck current_check = nullptr;
thread_local void* check_context = nullptr;

}  // namespace

void set_interrupt_check(InterruptCheck check, void* context) {
  current_check = check;
  check_context = context;
}

void stop_if_interrupted() {
  if (current_check != nullptr && current_check(check_context) != 0)
    throw Error("The call was interrupted.");
}

}  // namespace ferry::core
