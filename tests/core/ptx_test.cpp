#include <gtest/gtest.h>

#include "backends/gpu/candidates.hpp"
#include "support/assembler.hpp"
#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

TEST(Ptx, Assembles) {
  if (!Assembler::is_installed()) GTEST_SKIP() << "ptxas is not on PATH";
  Assembler old_gpu(70);
  Assembler new_gpu(90);
  int turn = 0;
  for (const auto& cases : {scalar_op_cases(), layout_cases(), reduction_cases(), fold_cases(),
                            matmul_cases(), convolution_cases(), tensor_core_cases(), tma_cases(),
                            depthwise_cases(), first_layer_cases(), small_group_cases(),
                            large_window_cases(), transposing_cases(), partner_cases()}) {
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
  EXPECT_GE(old_gpu.assembled.size() + new_gpu.assembled.size(), turn);
}

}  // namespace
}  // namespace ferry::core::problems
