#pragma once

// What a GPU can do, as data. Kernels ask for a feature, and never for a maker or a generation.

#include <cstddef>
#include <cstdint>

namespace ferry::core {

enum class KernelLanguage : uint8_t { opencl_c, ptx };

/// The defaults are the least that ferry asks of a GPU.
struct GpuTarget {
  KernelLanguage language = KernelLanguage::opencl_c;
  int maker = 0;  ///< Its PCI vendor number.

  int multiprocessors = 1;
  int max_block_threads = 256;
  int64_t shared_bytes = 32768;  ///< The most that a block can have.
  /// OpenCL promises 1024 bytes of arguments, and a buffer takes 16 of them.
  size_t max_buffer_arguments = 60;

  bool has_f64 = true;
  bool has_fast_exp2 = false;
  bool has_packed_conversions = false;  ///< Two floats to two halves in one instruction.
  /// Shuffles and barriers within a warp. Without them a warp is emulated through shared memory.
  bool has_warp_shuffles = false;
  bool has_async_copies = false;  ///< cp.async, and prefetching into L2.
  bool has_mma = false;           ///< A warp's tensor-core instructions: mma.sync and ldmatrix.
  bool has_wgmma = false;
  bool has_tma = false;
  /// Programmatic dependent launch: a kernel may start before the one ahead of it has ended.
  bool has_dependent_launch = false;
  /// A grid of one block for each multiprocessor can be made to run all at once.
  bool has_cooperative_launch = false;

  /// It shares the host's memory and cores, as PoCL does, and so is used only when it is named.
  bool runs_on_host = false;
  /// Its compiler takes up to a second for a kernel, so kernels are kept short, few and untuned.
  bool compiles_slowly = false;
  /// The tensor-core kernels run on it in plain arithmetic, so that they can be tested.
  bool emulates_mma = false;
};

/// The features of an NVIDIA GPU, where 90 is sm_90. TMA and dependent launches also need a recent
/// driver. The limits are left for the device to fill in.
GpuTarget cuda_target(int compute_capability, bool has_hopper_driver);
/// Likewise.
GpuTarget opencl_target(bool is_really_cpu);

}  // namespace ferry::core
