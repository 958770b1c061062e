#include "device/target.hpp"

#include "platform/environment.hpp"

namespace ferry::core {

GpuTarget cuda_target(int compute_capability, bool has_hopper_driver) {
  const bool is_from_ampere = compute_capability >= 80,
             is_hopper = compute_capability == 90 && !environment_lists("FERRY_DISABLE", "hopper");
  // CUDA allows 4096 bytes of arguments. A buffer takes 8, and half is left for the scalars.
  return {.language = KernelLanguage::ptx,
          .max_buffer_arguments = 256,
          .has_fast_exp2 = is_from_ampere,
          .has_packed_conversions = is_from_ampere,
          .has_warp_shuffles = is_from_ampere,
          .has_async_copies = is_from_ampere,
          .has_mma = is_from_ampere,
          .has_wgmma = is_hopper,
          .has_tma = is_hopper && has_hopper_driver,
          .has_dependent_launch = is_hopper && has_hopper_driver,
          .has_cooperative_launch = is_from_ampere,
          .overlaps_steps = is_hopper && has_hopper_driver,
          .subgroup_threads = is_from_ampere ? 32 : 0};
}

GpuTarget opencl_target(bool is_really_cpu) {
  return {.runs_on_host = is_really_cpu,
          .compiles_slowly = is_really_cpu,
          .emulates_mma = is_really_cpu};
}

}  // namespace ferry::core
