#pragma once

#include <functional>
#include <optional>

#include "backends/gpu/language/kernel.hpp"
#include "device/sequence.hpp"

namespace ferry::core::gpu {

/// The kernels that solve one problem, in the order in which they run. Each has the problem's
/// buffers as its first parameters.
class Assembly {
 public:
  /// Has `add` add the kernels. If the driver allows one of them fewer threads than it was printed
  /// for, that is done again for a target with the lower limit.
  static RunnablePtr of(GpuBackend& device, std::span<const Problem> problems,
                        const Demands& demands, const std::function<void(Assembly&)>& add);

  const GpuTarget& target() const { return target_; }

  bool specialises() const { return specialises_; }
  bool is_deterministic() const { return is_deterministic_; }
  /// From now on sizes are arguments, even if the problem recurs.
  void stop_specialising() { specialises_ = false; }
  /// For kernels that have no other need.
  int block_threads() const;

  /// A new buffer in the workspace, which the kernels added from now on are given.
  Region scratch(int64_t bytes);
  /// For a buffer whose size is known only once its kernels have been added.
  void enlarge(Region scratch, int64_t bytes);
  /// Adds the kernel that `body` prints.
  void add_kernel(const char* name, int64_t blocks, int threads, const std::function<void()>& body);

  /// A kernel with one thread for each of `items`, whose number `body` is given.
  void add_kernel_over(const char* name, int64_t items, const std::function<void(Value)>& body);

 private:
  class Launch;
  /// A kernel that the process has yet to build, and the steps that run it.
  struct Unbuilt {
    std::string key;
    KernelSource source;
    std::vector<Launch*> launches;
  };
  struct Step {
    std::shared_ptr<Launch> launch;
    int buffers, threads;
  };

  Assembly(GpuBackend& device, std::span<const Problem> problems, const Demands& demands);

  void take_in(const Problem& problem);
  void build();
  /// Of the kernels that the driver allows fewer threads than they have, the lowest limit.
  std::optional<int> lower_thread_limit() const;
  RunnablePtr finish() const;
  int buffers() const { return own_buffers_ + static_cast<int>(scratch_bytes_.size()); }

  GpuBackend& device_;
  GpuTarget target_ = device_.target();
  bool recurs_, specialises_, is_deterministic_;
  int own_buffers_ = 0;
  int64_t largest_index_ = 0;
  double operations_ = 0;  ///< Of all the kernels, and so a bound for each.
  std::vector<int64_t> scratch_bytes_;
  std::vector<Step> steps_;
  std::vector<Unbuilt> unbuilt_;
};

using AddKernels = std::function<void(Assembly&, const Problem&)>;

/// One of ferry's own, which takes any prologue and epilogue.
Candidate kernel_candidate(GpuBackend& device, const std::string& name, const AddKernels& add);

}  // namespace ferry::core::gpu
