#include "backends/cpu/host_memory.hpp"

#include <algorithm>
#include <new>

#include "backends/cpu/cpu.hpp"
#include "platform/limits/memory.hpp"

namespace ferry::core::cpu {
namespace {

constexpr size_t large_bytes = 1 << 20;

/// Set while the message is made, which allocates too.
thread_local bool is_failing = false;

[[noreturn]] void fail(int64_t bytes) {
  if (is_failing) throw std::bad_alloc();
  struct Failing {
    Failing() { is_failing = true; }
    ~Failing() { is_failing = false; }
  } const failing;
  throw out_of_host_memory(bytes);
}

}  // namespace

void* allocate_on_host(size_t bytes) {
  const auto size = static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX));
  const bool is_large = bytes >= large_bytes;
  const auto attempt = [&] {
    return is_large && !claim_memory(size) ? nullptr : ::operator new(bytes, std::nothrow);
  };
  void* memory = attempt();
  if (memory == nullptr && is_large) {
    backend().pool().trim();
    memory = attempt();
  }
  if (memory == nullptr) fail(size);
  return memory;
}

}  // namespace ferry::core::cpu
