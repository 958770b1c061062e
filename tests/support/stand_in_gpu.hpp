#pragma once

#include "device/backend.hpp"

namespace ferry::core {

/// An NVIDIA GPU of that generation, as large as an H100.
inline GpuTarget large_cuda_target(int compute_capability, int64_t shared_bytes) {
  GpuTarget target = cuda_target(compute_capability, true);
  target.multiprocessors = 132;
  target.max_block_threads = 1024;
  target.shared_bytes = shared_bytes;
  return target;
}

/// For a kernel that is only to be compiled.
class IdleProgram final : public GpuProgram {
  void launch(int64_t /*blocks*/, std::span<const Buffer> /*buffers*/,
              std::span<const int64_t> /*scalars*/,
              std::span<const TensorMap> /*maps*/) const override {}
};

/// Has kernels printed for a GPU with the given features, and leaves the rest to a real device.
class StandInGpu : public GpuBackend {
 public:
  StandInGpu(Backend& real, const GpuTarget& target)
      : GpuBackend(DeviceKind::other_gpu, "stand-in for " + real.name()),
        real_(real),
        target_(target) {}

  const GpuTarget& target() const override { return target_; }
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
  GpuTarget target_;
};

}  // namespace ferry::core
