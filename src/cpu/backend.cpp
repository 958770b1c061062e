#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "cpu/cpu.hpp"

namespace ferry::core::cpu {
namespace {

class HostBackend final : public Backend {
 public:
  using Backend::Backend;

  std::string description() const override { return "the host's processor"; }
  int64_t memory_bytes() const override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

  void* allocate(int64_t bytes) override { return std::aligned_alloc(buffer_alignment, bytes); }
  void release(void* handle) noexcept override { std::free(handle); }

  void upload(Buffer to, const void* from, int64_t bytes) override {
    std::memcpy(to.address(), from, bytes);
  }
  void download(void* to, Buffer from, int64_t bytes) override {
    std::memcpy(to, from.address(), bytes);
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

}  // namespace ferry::core::cpu
