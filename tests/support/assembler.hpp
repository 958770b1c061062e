#pragma once

// Without a GPU, NVIDIA's assembler can still say whether the printed PTX is valid.

#include <gtest/gtest.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "backends/cpu/cpu.hpp"
#include "base/format.hpp"
#include "support/scratch.hpp"
#include "support/stand_in_gpu.hpp"

namespace ferry::core {

/// An NVIDIA GPU whose kernels are assembled, and then do nothing.
class Assembler final : public StandInGpu {
 public:
  explicit Assembler(int compute_capability)
      : StandInGpu(cpu::backend(), large_cuda_target(compute_capability, 227 << 10)) {}

  static bool is_installed() { return std::system("ptxas --version > /dev/null 2>&1") == 0; }

  std::shared_ptr<const GpuProgram> build(const KernelSource& source) override {
    const testing::Scratch scratch;
    const std::string command = fmt::format("ptxas -O0 -arch=sm_90a -o /dev/null '{}'",
                                            scratch.write("k.ptx", source.text));
    EXPECT_EQ(std::system(command.c_str()), 0) << source.name;
    const std::lock_guard lock(mutex_);
    assembled.insert(source.name);
    return std::make_shared<IdleProgram>();
  }

  std::multiset<std::string> assembled;  ///< The kernels' names.

 private:
  std::mutex mutex_;
};

}  // namespace ferry::core
