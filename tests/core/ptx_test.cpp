// Without a GPU, NVIDIA's assembler can still say whether the printed PTX is valid.

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "backends/cpu/cpu.hpp"
#include "backends/gpu/candidates.hpp"
#include "base/format.hpp"
#include "support/problems.hpp"
#include "support/stand_in_gpu.hpp"

namespace ferry::core::problems {
namespace {

class Assembler final : public StandInGpu {
 public:
  explicit Assembler(int compute_capability)
      : StandInGpu(cpu::backend(), large_cuda_target(compute_capability, 227 << 10)) {}

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    const std::string path = fmt::format("{}ferry-{}.ptx", testing::TempDir(), getpid());
    std::ofstream(path) << source.text;
    EXPECT_EQ(std::system(fmt::format("ptxas -O0 -arch=sm_90a -o /dev/null '{}'", path).c_str()),
              0);
    std::filesystem::remove(path);
    ++assembled;
    return nullptr;
  }

  int assembled = 0;
};

TEST(Ptx, Assembles) {
  if (std::system("ptxas --version > /dev/null 2>&1") != 0) GTEST_SKIP() << "ptxas is not on PATH";
  Assembler old_gpu(70);
  Assembler new_gpu(90);
  int turn = 0;
  for (const auto& cases :
       {scalar_op_cases(), layout_cases(), reduction_cases(), fold_cases(), matmul_cases(),
        convolution_cases(), tensor_core_cases(), tma_cases(), depthwise_cases()}) {
    for (size_t i = 0; i < cases.size(); i += 1 + cases.size() / 14, ++turn) {
      SCOPED_TRACE(cases[i].name);
      const auto all = gpu::candidates(turn % 3 == 0 ? old_gpu : new_gpu, cases[i].problem);
      const Candidate& candidate = all[turn % all.size()];
      const Problem problem =
          candidate.gathers_side ? cases[i].problem : without_side(cases[i].problem);
      candidate.prepare(problem,
                        {.recurs = turn % 2 == 0 || problem.multiplies(), .allow_tf32 = true});
    }
  }
  EXPECT_GE(old_gpu.assembled + new_gpu.assembled, turn);
}

}  // namespace
}  // namespace ferry::core::problems
