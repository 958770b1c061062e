#include "backends/cpu/cpu.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "compile/dispatch.hpp"
#include "plugins/extension.hpp"
#include "support/problems.hpp"

namespace ferry::core::problems {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

/// A kernel for one primitive, with f32 inputs whose sums depend on their order.
class Job {
 public:
  Job(const Primitive& primitive, const std::vector<Layout>& layouts,
      const CandidateSource& source) {
    Random random(1);
    std::vector<Operand> operands;
    for (const Layout& layout : layouts) {
      operands.push_back({DType::f32, layout});
      inputs_.push_back(cpu::backend().pool().allocate(operands.back().buffer_bytes()));
      std::generate_n(static_cast<float*>(inputs_.back().get()), buffer_extent(layout),
                      [&] { return static_cast<float>(random.unit()); });
    }
    result_ = result_of(primitive, operands);
    kernel_ = select(problem_for(primitive, operands, result_), {.recurs = true}, source);
  }

  std::vector<float> run() const {
    const Memory result = cpu::backend().pool().allocate(result_.buffer_bytes());
    const Memory workspace = cpu::backend().pool().allocate(kernel_->workspace_bytes());
    std::vector<Buffer> buffers;
    for (const Memory& input : inputs_) buffers.push_back({input.get()});
    buffers.push_back({result.get()});
    kernel_->run(buffers, {workspace.get()});
    const auto* values = static_cast<const float*>(result.get());
    return {values, values + result_.shape().elements()};
  }

 private:
  std::vector<Memory> inputs_;
  Operand result_;
  RunnablePtr kernel_;
};

const Convolution weight_gradient{Direction::weight_gradient,
                                  {16, 16, 12, 12},
                                  {16, 16, 3, 3},
                                  {16, 16, 12, 12},
                                  {1, 1},
                                  {1, 1},
                                  {1, 1}};

/// Each is large enough to be shared among threads, and splits a sum to do so.
std::vector<Job> parallel_jobs(const CandidateSource& source) {
  const Layout images = channels_last(weight_gradient.input);
  return {
      Job(weight_gradient, {images, images}, source),
      Job(Matmul{}, {row_major_layout({8, 9000}), row_major_layout({9000, 20})}, source),
      Job(Reduce{{0}, Reducer::sum, DType::f32}, {row_major_layout({300001})}, source),
      Job(Reduce{{0}, Reducer::variance, DType::f32}, {row_major_layout({9001, 32})}, source),
  };
}

bool is_close(const std::vector<float>& a, const std::vector<float>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](float x, float y) { return std::abs(x - y) <= 1e-5 * std::abs(y); });
}

class CpuThreads : public testing::Test {
 protected:
  void SetUp() override { omp_set_num_threads(3); }
  void TearDown() override { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

TEST_F(CpuThreads, TheirNumberChangesNoBit) {
  for (const Job& job : parallel_jobs(cpu::candidates)) {
    omp_set_num_threads(1);
    const std::vector<float> serial = job.run();
    for (const int threads : {2, 3}) {
      omp_set_num_threads(threads);
      EXPECT_EQ(job.run(), serial) << threads << " threads";
    }
  }
}

TEST_F(CpuThreads, SeveralMayRunOneKernel) {
  for (const Job& job : parallel_jobs(candidates_on(cpu::backend()))) {
    const std::vector<float> alone = job.run();
    std::array<std::jthread, 4> callers;
    for (int caller = 0; caller < 4; ++caller) {
      callers[caller] = std::jthread([&, caller] {
        omp_set_num_threads(1 + caller);
        EXPECT_TRUE(is_close(job.run(), alone));
      });
    }
#pragma omp parallel num_threads(2)
    EXPECT_TRUE(is_close(job.run(), alone));
  }
}

TEST_F(CpuThreads, AForkedChildGetsTheSameResults) {
  const CandidateSource source = candidates_on(cpu::backend());
  const std::vector<Job> jobs = parallel_jobs(source);
  std::vector<std::vector<float>> results;
  results.reserve(jobs.size());
  for (const Job& job : jobs) results.push_back(job.run());

  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const std::vector<Job> fresh = parallel_jobs(source);
    for (size_t i = 0; i < jobs.size(); ++i) {
      if (!is_close(jobs[i].run(), results[i]) || !is_close(fresh[i].run(), results[i])) _exit(1);
    }
    _exit(0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(CpuThreads, TheDescriptionCountsThem) {
  EXPECT_THAT(cpu::backend().description(), HasSubstr(", 3 threads"));
}

TEST(Cpu, NarrowerInstructionSetsAreRightToo) {
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t widest : {HWY_AVX3, HWY_AVX2}) {
    if ((supported & widest) == 0) continue;
    const std::string before = cpu::backend().description();
    hwy::DisableTargets(2 * widest - 1);
    EXPECT_NE(cpu::backend().description(), before);
    for (const auto family :
         {scalar_op_cases, layout_cases, reduction_cases, matmul_cases, convolution_cases}) {
      for (const Case& test : family()) {
        if (!test.is_large) {
          EXPECT_THAT(faults_of(cpu::backend(), test, {}), IsEmpty());
        }
      }
    }
  }
  hwy::DisableTargets(0);
}

/// The shared cases would pass just as well if oneDNN refused them all.
TEST(OneDnn, TakesOrdinaryLayersAndExplainsRefusals) {
  const ExtensionStatus status = extension_status("onednn");
  if (status.path.empty()) GTEST_SKIP() << status.reason;
  ASSERT_TRUE(status.functional) << status.reason;
  EXPECT_THAT(status.path, HasSubstr("libdnnl"));

  const auto refusal = [](const Convolution& op, DType dtype) -> std::string {
    const Operand inputs[] = {
        {dtype, channels_last(op.direction == Direction::data_gradient ? op.output : op.input)},
        {dtype, channels_last(op.direction == Direction::weight_gradient ? op.output : op.weight)}};
    const Problem problem = problem_for(op, inputs, result_of(op, inputs));
    const Prepared prepared =
        extension_candidates(cpu::backend(), problem).at(0).prepare(problem, {});
    return std::holds_alternative<Refusal>(prepared) ? std::get<Refusal>(prepared).reason : "";
  };
  Convolution op = weight_gradient;
  for (const int direction : {0, 1, 2}) {
    op.direction = static_cast<Direction>(direction);
    EXPECT_EQ(refusal(op, DType::f32), "");
  }
  EXPECT_THAT(refusal(op, DType::f64), HasSubstr("f64"));
  op.input[0] = op.output[0] = 1 << 18;
  EXPECT_THAT(refusal(op, DType::f32), HasSubstr("2 GB"));
  op.pad = {-1, 1};
  op.input[0] = op.output[0] = 16;
  EXPECT_THAT(refusal(op, DType::f32), HasSubstr("negative"));
}

TEST(OneDnn, AnOlderLibraryIsRefusedWithItsFileAndARemedy) {
  if (extension_status("onednn").path.empty()) GTEST_SKIP() << "the module is not there";
  // This style starts the program afresh, so the child loads the stand-in.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("LD_PRELOAD", OLD_ONEDNN, 1);
  const auto report = [] {
    const ExtensionStatus status = extension_status("onednn");
    std::fputs((status.reason + ". " + status.fix).c_str(), stderr);
    _exit(status.functional ? 0 : 1);
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(1),
              "old_onednn.so is oneDNN 2.1.0, and ferry was built for .*Install oneDNN");
  unsetenv("LD_PRELOAD");
}

}  // namespace
}  // namespace ferry::core::problems
