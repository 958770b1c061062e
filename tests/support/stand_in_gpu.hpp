#pragma once

#include "device/backend.hpp"

namespace ferry::core {

/// Has kernels printed for a GPU with the given traits, and leaves the rest to a real device.
class StandInGpu : public GpuBackend {
 public:
  StandInGpu(Backend& real, const GpuTraits& traits)
      : GpuBackend(DeviceKind::opencl, "stand-in for " + real.name()),
        real_(real),
        traits_(traits) {}

  const GpuTraits& traits() const override { return traits_; }
  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    return static_cast<GpuBackend&>(real_).build(source);
  }

  std::string description() const override { return real_.description(); }
  int64_t memory_bytes() const override { return real_.memory_bytes(); }
  void* allocate(int64_t bytes) override { return real_.allocate(bytes); }
  void release(void* handle) noexcept override { real_.release(handle); }
  void upload(Buffer to, const void* from, int64_t bytes) override {
    real_.upload(to, from, bytes);
  }
  void download(void* to, Buffer from, int64_t bytes) override { real_.download(to, from, bytes); }
  void copy(Buffer to, Buffer from, int64_t bytes) override { real_.copy(to, from, bytes); }
  void synchronize() override { real_.synchronize(); }

 private:
  Backend& real_;
  GpuTraits traits_;
};

}  // namespace ferry::core
