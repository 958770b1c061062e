#include <cstdlib>
#include <cstring>

#include "backends/cpu/cpu.hpp"
#include "backends/cpu/simd/simd.hpp"
#include "base/format.hpp"
#include "base/parallel.hpp"
#include "platform/limits/memory.hpp"
#include "platform/machine/identity.hpp"
#include "platform/machine/pages.hpp"
#include "platform/mapping.hpp"

namespace ferry::core::cpu {
namespace {

class HostBackend final : public Backend {
 public:
  using Backend::Backend;

  std::string description() const override {
    if (kind() == DeviceKind::reference) return "plain f64 loops on the host";
    const int threads = thread_count();
    return fmt::format("{}, {}, {} thread{}", processor_name(), simd::target_name(), threads,
                       threads == 1 ? "" : "s");
  }
  int64_t memory_bytes() const override { return tightest_memory_limit().bytes; }

  void* allocate(int64_t bytes) override {
    if (!claim_memory(bytes)) return nullptr;
    void* memory = allocate_pages(bytes, buffer_alignment);
    if (memory == nullptr) return nullptr;
    // Pages count as used only once they are written, and the next claim has to see these.
    if (bytes > spare_memory() / 4) {
      for (int64_t at = 0; at < bytes; at += 4096) static_cast<volatile char*>(memory)[at] = 0;
    }
    return memory;
  }
  void release(void* handle) noexcept override { free_pages(handle); }

  void upload(Buffer to, const void* from, int64_t bytes) override {
    guard_mapping_at(from);
    std::memcpy(to.address(), from, bytes);
    check_mapping_at(from);
  }
  void download(void* to, Buffer from, int64_t bytes) override {
    upload({to}, from.address(), bytes);
  }
  void copy(Buffer to, Buffer from, int64_t bytes) override { upload(to, from.address(), bytes); }
  void synchronize() override {}
};

}  // namespace

Backend& backend() {
  static auto& instance = *new HostBackend(DeviceKind::cpu, "cpu");
  return instance;
}

Backend& reference_backend() {
  static auto& instance = *new HostBackend(DeviceKind::reference, "reference");
  return instance;
}

// Made on load, so that no fork finds another thread in the middle of making it.
[[maybe_unused]] static const Backend& made_early = backend();

}  // namespace ferry::core::cpu
