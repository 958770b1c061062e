// The linker sends libferry's own calls of these parts of the C++ runtime here (--wrap), so that no
// call site can be forgotten. The program's calls, and other libraries', are not affected.

#include "backends/cpu/host_memory.hpp"
#include "platform/forks.hpp"

extern "C" {

/// operator new, so that a container which cannot grow throws ferry's error and not bad_alloc.
void* __wrap__Znwm(size_t bytes) { return ferry::core::cpu::allocate_on_host(bytes); }

// The lock around a local static's initialisation, which a child must not inherit locked.
int __real___cxa_guard_acquire(int64_t* guard);
void __real___cxa_guard_release(int64_t* guard);
void __real___cxa_guard_abort(int64_t* guard);

int __wrap___cxa_guard_acquire(int64_t* guard) {
  ferry::core::hold_off_forks();
  const int must_initialise = __real___cxa_guard_acquire(guard);
  if (must_initialise == 0) ferry::core::allow_forks();
  return must_initialise;
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  ferry::core::allow_forks();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  ferry::core::allow_forks();
}
}
