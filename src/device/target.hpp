#pragma once

// What a GPU can do, as data. Kernels ask for a feature, and never for a maker or a generation.

#include <cstddef>
#include <cstdint>

namespace ferry::core {

enum class KernelLanguage : uint8_t { opencl_c, ptx, spirv };

/// What one product of cooperative matrices takes. Each size divides 16.
struct MatrixShape {
  int rows = 0, columns = 0, k = 0;

  explicit operator bool() const { return rows > 0; }
};

/// What a Vulkan driver accepts in a module, beyond the features that kernels ask about.
struct SpirvDialect {
  /// The arguments that do not fit go in a uniform buffer.
  int push_constant_bytes = 128;
  /// Shared memory may be seen as several types at once, and not only as words.
  bool aliases_shared_memory = false;
  /// It leaves a thread's loops after 65,535 turns in all, as older lavapipes do. A kernel that was
  /// cut short so sets the word whose address is its last argument.
  bool limits_loops = false;
  /// The sums of the widths of float, among 16, 32 and 64, for which each mode can be asked.
  int denorm_preserve = 0, signed_zero_inf_nan_preserve = 0, rounding_mode_rte = 0;
};

/// The defaults are the least that ferry asks of a GPU.
struct GpuTarget {
  KernelLanguage language = KernelLanguage::opencl_c;
  int maker = 0;  ///< Its PCI vendor number.

  int multiprocessors = 1;
  int max_block_threads = 256;
  int thread_registers = 255;    ///< What a GEMM's thread can count on, beside its factors.
  int64_t shared_bytes = 32768;  ///< The most that a block can have.
  /// OpenCL promises 1024 bytes of arguments, and a buffer takes 16 of them.
  size_t max_buffer_arguments = 60;
  int64_t largest_allocation = INT64_MAX;

  bool has_f64 = true;
  bool has_fma = true;  ///< As one instruction, which rounds once.
  /// Otherwise quotients and square roots are a few steps out, and kernels correct them.
  bool has_exact_division = true;
  bool has_f16_conversion = true;  ///< From f32, to the nearest.
  bool keeps_subnormals = true;    ///< Otherwise arithmetic may take them for zero.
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
  /// Steps that share no written memory can run side by side.
  bool overlaps_steps = false;
  /// The threads that can shuffle among themselves and share a matrix; 0 if none can. Kernels count
  /// in warps of 32 whatever it is.
  int subgroup_threads = 0;
  /// With sums in f32.
  MatrixShape f16_matrices = {}, bf16_matrices = {};
  SpirvDialect spirv = {};

  bool is_integrated = false;  ///< It shares the host's memory, so a discrete GPU goes before it.
  /// It shares the host's memory and cores, as PoCL does, and so is used only when it is named.
  bool runs_on_host = false;
  /// Its compiler takes up to a second for a kernel, so kernels are kept short, few and untuned.
  bool compiles_slowly = false;
  /// The tensor-core kernels run on it in plain arithmetic, so that they can be tested.
  bool emulates_mma = false;
};

/// The features of an NVIDIA GPU, where 90 is sm_90. TMA and dependent launches also need a recent
/// driver, and FERRY_DISABLE=hopper leaves out all that only sm_90 has. The limits are left for the
/// device to fill in.
GpuTarget cuda_target(int compute_capability, bool has_hopper_driver);
/// Likewise.
GpuTarget opencl_target(bool is_really_cpu);

}  // namespace ferry::core
