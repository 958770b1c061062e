#pragma once

// A device as the rest of ferry sees it. Each has one queue of work, shared by all threads, so a
// buffer may be reused as soon as the last work that needs it has been queued.

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/pool.hpp"
#include "device/target.hpp"

namespace ferry::core {

/// A place in a device's memory. Buffers given to kernels are aligned to `buffer_alignment`, but
/// for those of one element, and on the CPU for a plan's arguments.
struct Buffer {
  void* handle = nullptr;  ///< A host pointer, a device's address or a cl_mem.
  int64_t offset = 0;      ///< In bytes.

  Buffer operator+(int64_t bytes) const { return {handle, offset + bytes}; }
  /// For devices whose handles are addresses.
  void* address() const {
    return reinterpret_cast<void*>(reinterpret_cast<intptr_t>(handle) + offset);
  }
  bool operator==(const Buffer&) const = default;
};

constexpr int64_t buffer_alignment = 64;

/// CUDA's devices stand apart only because NVIDIA's libraries and DLPack can work on them.
enum class DeviceKind : uint8_t { cpu, reference, cuda, other_gpu };

/// Backends are never destroyed: vendor code may not be called while the process exits.
class Backend {
 public:
  Backend(DeviceKind kind, std::string name) : kind_(kind), name_(std::move(name)) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  DeviceKind kind() const { return kind_; }
  /// "cpu", "cuda:0"
  const std::string& name() const { return name_; }
  /// Can the host use its buffers' addresses?
  bool is_host() const { return kind_ <= DeviceKind::reference; }
  Pool& pool() { return pool_; }

  /// The hardware, for people: "NVIDIA H100 80GB HBM3, sm_90, 85.0 GB".
  virtual std::string description() const = 0;
  virtual int64_t memory_bytes() const = 0;

  /// For the pool alone. Null when the memory is full.
  virtual void* allocate(int64_t bytes) = 0;
  /// For the pool alone. Queued work may still be using the memory.
  virtual void release(void* handle) noexcept = 0;

  /// `from` may be reused as soon as this returns.
  virtual void upload(Buffer to, const void* from, int64_t bytes) = 0;
  /// Waits for the queued work and the copy.
  virtual void download(void* to, Buffer from, int64_t bytes) = 0;
  virtual void copy(Buffer to, Buffer from, int64_t bytes) = 0;
  virtual void synchronize() = 0;

  /// Returns a function that queues what `work` queues, as cheaply as the device can. `work` only
  /// runs kernels and `copy`, on the same buffers each time; capturing does not execute them.
  virtual std::function<void()> capture(std::function<void()> work) { return work; }
  /// For `work` to call before each of its steps, and with false after the last. A step that
  /// `is_free` has no hazard with any since the last that was not, and may run beside them.
  virtual void begin_step(bool /*is_free*/) {}

 private:
  DeviceKind kind_;
  std::string name_;
  Pool pool_{*this};
};

struct KernelSource {
  std::string name;  ///< Of the entry point.
  std::string text;  ///< PTX for CUDA, OpenCL C for OpenCL, and for Vulkan the words of SPIR-V.
  int block_threads = 0;
  int64_t dynamic_shared_bytes = 0;  ///< CUDA only.
  /// It may start before the kernel ahead of it has ended, and waits for that one by itself.
  /// After its scalars it takes one more, which if it is not 0 lets it put that off until its end.
  bool starts_early = false;
  /// It is slow unless its warpgroups can trade registers, which NVIDIA's assembler allows only in
  /// a program that will not be linked.
  bool is_whole_program = false;
  /// Its blocks wait for each other, and so have to be on the GPU all at once.
  bool is_cooperative = false;
  /// Vulkan only: it counts on subgroups of the target's size.
  bool uses_subgroups = false;
};

/// How Hopper's TMA sees a buffer of 16-bit elements. The innermost axis comes first.
struct TensorMap {
  int buffer;
  int64_t offset;                       ///< In bytes, as the strides are.
  std::vector<int64_t> sizes, strides;  ///< The first stride is one element.
  /// What one copy takes: a size for each axis, or for windows the channels and the pixels.
  std::vector<int64_t> box;
  /// For a convolution's windows, along each spatial axis: how far the first one's corner is from
  /// the axis's first position, how far the last one's is from its last, and their spacing.
  std::vector<int64_t> lower = {}, upper = {}, steps = {};
};

/// A built kernel. Its parameters are the buffers, the scalars, then the maps. In PTX a buffer is
/// one .u64 address; in OpenCL C it is a global pointer and a ulong offset in bytes. A scalar is 64
/// bits. SPIR-V has addresses too, after two words for the number of a dispatch's first block and
/// for the blocks of the whole grid.
class GpuProgram {
 public:
  virtual ~GpuProgram() = default;
  /// Queues a one-dimensional grid. Any thread may call it. A buffer's handle may be null.
  virtual void launch(int64_t blocks, std::span<const Buffer> buffers,
                      std::span<const int64_t> scalars,
                      std::span<const TensorMap> maps = {}) const = 0;
  /// The same with a rough count of its operations, for a device that has to cut long work up.
  virtual void launch_counted(double /*operations*/, int64_t blocks,
                              std::span<const Buffer> buffers, std::span<const int64_t> scalars,
                              std::span<const TensorMap> maps) const {
    launch(blocks, buffers, scalars, maps);
  }
  /// A kernel that needs many registers may be allowed fewer than the target's most.
  virtual int max_block_threads() const { return INT32_MAX; }
};

/// A device with a compiler in its driver. The core supplies its kernels.
class GpuBackend : public Backend {
 public:
  using Backend::Backend;

  virtual const GpuTarget& target() const = 0;
  /// Several threads may build at once. A failure throws DeviceError with the compiler's log.
  /// A program may be destroyed while launches of it are still queued.
  virtual std::shared_ptr<const GpuProgram> build(const KernelSource& source) = 0;
};

/// Null for the CPU.
inline const GpuTarget* target_of(const Backend& device) {
  return device.is_host() ? nullptr : &static_cast<const GpuBackend&>(device).target();
}

}  // namespace ferry::core
