#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/host_memory.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::cpu {

constexpr int64_t cache_line = 64;

/// Uninitialised working memory for one call, aligned to a cache line. A small one is on the stack.
class Scratch {
 public:
  explicit Scratch(int64_t bytes) {
    if (bytes <= stack_bytes) return;
    heap_ = allocate_on_host(bytes + cache_line);
    data_ = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<intptr_t>(heap_), cache_line));
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { ::operator delete(heap_); }

  std::byte* data() { return data_; }

 private:
  static constexpr int64_t stack_bytes = 16384;

  alignas(cache_line) std::byte stack_[stack_bytes];
  void* heap_ = nullptr;
  std::byte* data_ = stack_;
};

}  // namespace ferry::core::cpu
