#pragma once

// The networks and steps that `ferry time` measures.

#include <functional>
#include <optional>

#include "ferry/ferry.hpp"

namespace ferry::cli {

enum class Job { adam, sgd, inference };

enum class Running { eager, checked, pure };

template <class F, class... Inputs>
std::function<Tensor()> step_of(const F& f, Running mode, const Inputs&... inputs) {
  if (mode == Running::eager) return [=] { return f(inputs...); };
  if (mode == Running::pure) return [=, compiled = compile_pure(f)] { return compiled(inputs...); };
  return [=, compiled = compile(f)] { return compiled(inputs...); };
}

struct Workload {
  const char* name;
  Chain (*model)();
  Shape input;
  int64_t classes;
  DType gpu_dtype;  ///< Of the products in training, and of the model in inference.
  Job job;
  bool takes_tokens = false;  ///< They are among the classes, and each has a label.
};

const std::vector<Workload>& workloads();

/// A workload on a device, with random inputs. Its gradients are averaged over the
/// ranks.
struct Trial {
  /// `dtype` is that of the products in training, and of the whole model in inference.
  Trial(const Workload& work, const Chain& initial, const Device& device, DType dtype, Running mode,
        const Ranks& ranks);

  std::optional<Optimiser> optimiser;
  /// Gives the loss, or in inference the model's output.
  std::function<Tensor()> step;
};

}  // namespace ferry::cli
