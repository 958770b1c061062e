#pragma once

#include <utility>

namespace ferry::core {

/// The calling thread's one object of a type. Unlike a thread_local, it may still be used by static
/// destructors, which get a new one.
template <class T>
T& per_thread() {
  thread_local T* own = nullptr;
  if (own != nullptr) return *own;
  struct Cleaner {
    ~Cleaner() { delete std::exchange(own, nullptr); }
  };
  thread_local const Cleaner cleaner;
  return *(own = new T);
}

}  // namespace ferry::core
