// Lavapipe has no subgroups of 32, no bf16 and one shape of matrix, so what is printed for real
// GPUs is given to Khronos's validator.

#include <gtest/gtest.h>

#include <set>

#include "backends/cpu/cpu.hpp"
#include "backends/gpu/candidates.hpp"
#include "base/format.hpp"
#include "support/problems.hpp"
#include "support/scratch.hpp"
#include "support/stand_in_gpu.hpp"

namespace ferry::core::problems {
namespace {

GpuTarget desktop_target(int subgroup_threads, MatrixShape matrices) {
  return {.language = KernelLanguage::spirv,
          .multiprocessors = 64,
          .max_block_threads = 1024,
          .shared_bytes = 48 << 10,
          .has_exact_division = false,
          .has_fast_exp2 = true,
          .has_packed_conversions = true,
          .has_warp_shuffles = subgroup_threads == 32,
          .subgroup_threads = subgroup_threads,
          .f16_matrices = matrices,
          .bf16_matrices = matrices,
          .spirv = {.push_constant_bytes = 256,
                    .aliases_shared_memory = true,
                    .denorm_preserve = 16,
                    .signed_zero_inf_nan_preserve = 16 + 32 + 64,
                    .rounding_mode_rte = 16 + 32 + 64}};
}

class Validator final : public StandInGpu {
 public:
  explicit Validator(const GpuTarget& target) : StandInGpu(cpu::backend(), target) {}

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    const testing::Scratch scratch;
    const std::string command =
        fmt::format("spirv-val --target-env vulkan1.3 '{}'", scratch.write("k.spv", source.text));
    EXPECT_EQ(std::system(command.c_str()), 0) << source.name;
    names.insert(source.name);
    return std::make_shared<IdleProgram>();
  }

  std::set<std::string> names;
};

TEST(Spirv, IsValidForEachMakersGpus) {
  if (std::system("spirv-val --version 2>&1 | grep -qE 'SPIRV-Tools v?20(2[6-9]|[3-9])'") != 0)
    GTEST_SKIP() << "this needs a spirv-val of 2026 or later, which scripts/test-vulkan supplies";
  Validator gpus[] = {Validator(desktop_target(32, {16, 16, 16})),
                      Validator(desktop_target(8, {8, 8, 16})),
                      Validator(desktop_target(16, {8, 16, 16}))};
  int turn = 0;
  for (const auto& cases : {scalar_op_cases(), reduction_cases(), convolution_cases(),
                            tensor_core_cases(), side_reduction_cases()}) {
    for (size_t i = 0; i < cases.size(); i += 1 + cases.size() / 24, ++turn) {
      SCOPED_TRACE(cases[i].name);
      const Candidate first = gpu::candidates(gpus[turn % 3], cases[i].problem)[0];
      first.prepare(first.gathers_side ? cases[i].problem : without_side(cases[i].problem),
                    {.recurs = turn % 2 == 0 || cases[i].problem.multiplies()});
    }
  }
  for (const Validator& gpu : gpus) EXPECT_TRUE(gpu.names.contains("mma_gemm"));
}

}  // namespace
}  // namespace ferry::core::problems
