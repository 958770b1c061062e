#include <gtest/gtest.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "backends/cpu/cpu.hpp"
#include "backends/gpu/candidates.hpp"
#include "backends/gpu/language/matrix.hpp"
#include "compile/dispatch.hpp"
#include "platform/threads/threads.hpp"
#include "plugins/extension.hpp"
#include "support/problems.hpp"
#include "support/stand_in_gpu.hpp"

namespace ferry::core::problems {
namespace {

bool uses_f64(const Case& test) {
  const std::vector<Operand> operands = test.problem.operands();
  return std::any_of(operands.begin(), operands.end(),
                     [](const Operand& operand) { return operand.dtype == DType::f64; });
}

/// The case without its f64 outputs; it has none left if it reads f64.
Case without_f64(Case test) {
  Problem& problem = test.problem;
  for (size_t i = problem.outputs.size(); i-- > 0;) {
    if (problem.outputs[i].dtype != DType::f64) continue;
    problem.outputs.erase(problem.outputs.begin() + i);
    problem.epilogue.expr.results.erase(problem.epilogue.expr.results.begin() + i);
  }
  if (uses_f64(test)) problem.outputs.clear();
  ExprBuilder builder;
  std::vector<Term> inputs;
  for (const Operand& input : problem.epilogue.inputs) {
    inputs.push_back(builder.input(static_cast<int>(inputs.size()), input.dtype));
  }
  problem.epilogue.expr = builder.finish(builder.splice(problem.epilogue.expr, inputs));
  return test;
}

/// A GPU has too many ways to multiply for every case to try them all.
std::vector<Candidate> likeliest(Backend& device, const Case& test) {
  std::vector<Candidate> all = candidates_on(device)(test.problem);
  int own = 0;
  const std::string last = all.back().name;
  std::erase_if(all, [&](const Candidate& candidate) {
    for (const char* with_own_test : {"mma", "tma"}) {
      if (candidate.name.find(with_own_test) != std::string::npos) return true;
    }
    // Those of 64 by 64 are the ones that serve a first sight.
    if (candidate.name.find("-64x64x") != std::string::npos) return false;
    return candidate.name.starts_with("ferry:") && candidate.name != last && ++own > 3;
  });
  return all;
}

bool is_too_much_to_simulate(const Problem& problem) {
  return problem.multiplies() && problem.prologues[0].shape.elements() +
                                         problem.prologues[1].shape.elements() +
                                         problem.epilogue.shape.elements() >
                                     2500;
}

GpuTarget without_doubles(GpuTarget target) {
  target.has_f64 = false;
  return target;
}

/// The least that ferry asks of a GPU. Oclgrind can enforce all of it but the lack of f64.
class SmallGpu final : public StandInGpu {
 public:
  explicit SmallGpu(Backend& real) : StandInGpu(real, without_doubles(opencl_target(true))) {}

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    EXPECT_EQ(source.text.find("double"), std::string::npos) << source.name;
    return StandInGpu::build(source);
  }
};

/// Its driver allows each kernel fewer threads than the device's most, as OpenCL's may.
class NarrowGpu final : public StandInGpu {
 public:
  explicit NarrowGpu(Backend& real) : StandInGpu(real, static_cast<GpuBackend&>(real).target()) {}

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    return source.block_threads > most_threads ? std::make_shared<Unfit>()
                                               : StandInGpu::build(source);
  }

 private:
  static constexpr int most_threads = 64;

  class Unfit final : public GpuProgram {
    void launch(int64_t /*blocks*/, std::span<const Buffer> /*buffers*/,
                std::span<const int64_t> /*scalars*/,
                std::span<const TensorMap> /*maps*/) const override {
      ADD_FAILURE() << "the block is too large for this kernel";
    }
    int max_block_threads() const override { return most_threads; }
  };
};

/// The parameter is "cpu"; "cpu_sample", which is few enough cases for an emulator; an extension
/// that supplies devices; "sm_70" for a CUDA device that is given the kernels of that generation;
/// or "small" for Oclgrind as a SmallGpu.
class Kernels : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    std::string extension = GetParam();
    if (extension == "cpu_sample") extension = "cpu";
    if (extension == "sm_70") extension = "cuda";
    if (extension == "small") extension = "opencl";
    devices_ = extension == "cpu" ? std::vector{&cpu::backend()} : extension_devices(extension);
    if (devices_.empty()) GTEST_SKIP() << extension_status(extension).reason;
    if (GetParam() == "sm_70") {
      static auto& volta = *new StandInGpu(*devices_[0], large_cuda_target(70, 96 << 10));
      devices_ = {&volta};
    } else if (GetParam() == "small") {
      if (devices_[0]->description().find("Oclgrind") == std::string::npos) {
        GTEST_SKIP() << "scripts/sanitize opencl runs this";
      }
      static auto& small = *new SmallGpu(*devices_[0]);
      devices_ = {&small};
    }
  }

  /// A GPU that is really a CPU compiles slowly, so it gets only `sample` of the small cases.
  void check(const std::vector<Case>& cases, size_t sample) {
    for (Backend* device : devices_) {
      GpuTarget target =
          device->is_host() ? GpuTarget{} : static_cast<GpuBackend*>(device)->target();
      target.compiles_slowly |= GetParam() == "cpu_sample";
      std::vector<Case> chosen;
      for (const Case& test : cases) {
        if (target.compiles_slowly && test.is_large) continue;
        if (GetParam() == "small" && is_too_much_to_simulate(test.problem)) continue;
        chosen.push_back(target.has_f64 ? test : without_f64(test));
        if (chosen.back().problem.outputs.empty()) chosen.pop_back();
      }
      const size_t count = target.compiles_slowly ? std::min(sample, chosen.size()) : chosen.size();
      // A real GPU's cases wait on its compiler, which can serve several threads.
      const bool compiles = !device->is_host() && !target.compiles_slowly;
      for_each_on_threads(count, compiles ? std::thread::hardware_concurrency() : 1, [&](size_t i) {
        // The squares favour the start of the list, where the cases from real networks are.
        const Case& test = chosen[i + (chosen.size() - count) * i * i / (count * count)];
        for (const bool recurs : {false, true}) {
          if (target.compiles_slowly && recurs != (i % 2 == 0 || count == chosen.size())) continue;
          for (const std::string& fault :
               faults_of(*device, test, {.recurs = recurs}, likeliest(*device, test))) {
            ADD_FAILURE() << device->name() << ": " << fault;
          }
        }
      });
    }
  }

  /// Tries every candidate with `family` in its name. A GPU that is really a CPU tries one of them,
  /// on one case in every `spacing`, and with real matrices not always the same one.
  void check_family(const std::string& family, std::vector<Case> cases, size_t spacing) {
    if (devices_[0]->is_host()) GTEST_SKIP() << "this device has none";
    GpuTarget target = static_cast<GpuBackend*>(devices_[0])->target();
    const bool is_slow = target.compiles_slowly;
    const bool has_matrices =
        (family == "mma" || family == "-merged" || family == "-blocks") && target.f16_matrices;
    // So few that each block has several tiles.
    target.multiprocessors = is_slow ? 1 : 2;
    if (has_matrices) {
      std::erase_if(cases, [&](const Case& test) {
        return !gpu::matrices_of(target, test.problem.prologues[0].inputs[0].dtype);
      });
      // It gets a choice of tilings, among the small ones.
      if (std::exchange(target.compiles_slowly, false)) target.shared_bytes = 20 << 10;
    }
    StandInGpu& gpu = *stand_ins().emplace_back(new StandInGpu(*devices_[0], target));
    const auto members = [&](const Case& test) {
      std::vector<Candidate> all = gpu::candidates(gpu, test.problem, SIZE_MAX);
      std::erase_if(all,
                    [&](const Candidate& c) { return c.name.find(family) == std::string::npos; });
      return all;
    };
    if (cases.empty() || members(cases[0]).empty() || (GetParam() == "small" && family == "mma"))
      GTEST_SKIP() << "this GPU has none";
    for_each_on_threads(
        cases.size(), is_slow ? 1 : std::thread::hardware_concurrency(), [&](size_t i) {
          std::vector<Candidate> chosen = members(cases[i]);
          ASSERT_FALSE(chosen.empty()) << describe(cases[i].problem);
          if (is_slow && i % spacing != 0) return;
          if (is_slow)
            chosen = {has_matrices ? chosen[i / spacing % chosen.size()] : chosen.back()};
          // A way of restating a problem has hundreds of tilings, which other tests try.
          for (size_t j = chosen.size(); family[0] == '-' && j-- > 8;) {
            if (j % 11 != i % 11) chosen.erase(chosen.begin() + j);
          }
          const bool recurs = !target.compiles_slowly || family != "mma" || i % 4 != 2;
          for (const std::string& fault :
               faults_of(gpu, cases[i], {.recurs = recurs, .allow_tf32 = true}, chosen)) {
            ADD_FAILURE() << gpu.name() << ": " << fault;
          }
        });
  }

  /// bf16, unless the device's matrices take only f16.
  DType half() const {
    if (devices_[0]->is_host()) return DType::bf16;
    const GpuTarget& target = static_cast<GpuBackend*>(devices_[0])->target();
    return target.f16_matrices && !target.bf16_matrices ? DType::f16 : DType::bf16;
  }

  /// Like other backends, they are never destroyed.
  static std::vector<StandInGpu*>& stand_ins() {
    static auto& all = *new std::vector<StandInGpu*>;
    return all;
  }

  std::vector<Backend*> devices_;
};

TEST_P(Kernels, ScalarOps) { check(scalar_op_cases(), 30); }
TEST_P(Kernels, Layouts) { check(layout_cases(), 10); }
TEST_P(Kernels, Transposes) { check(transposing_cases(), 9); }
TEST_P(Kernels, Reductions) { check(reduction_cases(), 16); }
TEST_P(Kernels, Folds) { check(fold_cases(), 6); }
TEST_P(Kernels, Matmuls) { check(matmul_cases(), 7); }
TEST_P(Kernels, Convolutions) { check(convolution_cases(), 14); }

TEST_P(Kernels, SideReductions) { check(side_reduction_cases(), 1); }

TEST_P(Kernels, AreBuiltAgainForADriverThatAllowsThemFewerThreads) {
  if (GetParam() != "opencl") GTEST_SKIP() << "only OpenCL's drivers do that";
  devices_ = {stand_ins().emplace_back(new NarrowGpu(*devices_[0]))};
  check({layout_cases()[0], reduction_cases()[0], matmul_cases()[0]}, 3);
}

TEST_P(Kernels, EveryTilingOnTensorCores) { check_family("mma", tensor_core_cases(half()), 3); }
TEST_P(Kernels, SideReductionsOnTensorCores) {
  check_family("mma", side_reduction_cases(half()), 2);
}
TEST_P(Kernels, EveryTilingWithTma) { check_family("tma", tma_cases(), 1); }
TEST_P(Kernels, Partners) {
  if (devices_[0]->is_host()) GTEST_SKIP() << "only a GPU's epilogues have them";
  check(partner_cases(), 5);
}
TEST_P(Kernels, PartnersOnTensorCores) {
  const GpuTarget* target = target_of(*devices_[0]);
  const int64_t widest_warp = target != nullptr && target->compiles_slowly ? 16 : 64;
  std::vector<Case> cases = partner_cases(half());
  std::erase_if(cases, [&](const Case& test) {
    return widest_warp % std::max<int64_t>(1, 2 * test.problem.partner_distance()) != 0;
  });
  check_family("mma", cases, 2);
}
TEST_P(Kernels, PartnersWithTma) {
  std::vector<Case> cases = partner_cases();
  std::erase_if(cases, [](const Case& test) { return test.problem.root_shape()[0] == 1; });
  check_family("tma", cases, 1);
}
TEST_P(Kernels, MergedGroups) { check_family("-merged", small_group_cases(half()), 2); }
TEST_P(Kernels, RowsOfWindows) { check_family("-rows", first_layer_cases(), 3); }
TEST_P(Kernels, SpaceToDepth) {
  std::vector<Case> cases = first_layer_cases();
  std::erase_if(cases, [](const Case& test) {
    const auto& op = std::get<Convolution>(test.problem.root);
    return op.direction != Direction::forward || op.stride.elements() == 1;
  });
  check_family("-blocks", cases, 2);
}
TEST_P(Kernels, LoopedStencils) { check_family("-looped", large_window_cases(), 2); }
TEST_P(Kernels, EveryStencil) { check_family("stencil", depthwise_cases(), 4); }

INSTANTIATE_TEST_SUITE_P(On, Kernels,
                         testing::Values("cpu", "cpu_sample", "cuda", "sm_70", "vulkan", "opencl",
                                         "small"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace ferry::core::problems
