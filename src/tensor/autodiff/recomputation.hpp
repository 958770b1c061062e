#pragma once

// Gradient checkpointing. The block runs once, and the tapes record it as they do any code, so its
// gradients are the same by construction. But the tensors that its pullbacks save give up their
// memory when it ends, and are made again, from a log of its primitives, when the backward pass
// reaches it. The block itself is never called again: what it captured may be gone by then.

#include <memory>
#include <unordered_map>

#include "ir/primitive.hpp"
#include "tensor/autodiff/tape.hpp"

namespace ferry {

class Recomputation {
 public:
  /// Calls the block. Calls nest.
  static void run(const std::function<void()>& block);

  /// Calls `work` as if the thread were in no block.
  static void hide_from(const std::function<void()>& work);

  // Outside a block these do nothing, or give their argument back.

  static void log(const core::Primitive& primitive, std::span<const Tensor> inputs,
                  const Tensor& result);
  /// `alias` is `x` under another identity.
  static void log_alias(const Tensor& x, const Tensor& alias);
  /// The handle for a pullback to hold. Only a pullback from `restoring` may read it.
  static Tensor saved(const Tensor& x);
  static Pullback restoring(Pullback pullback);

 private:
  /// The result of an earlier step, or else a tensor from outside the block.
  struct Input {
    int step = -1;
    Tensor outside = {};
  };
  struct Step {
    core::Primitive primitive;
    std::vector<Input> inputs;
    std::vector<std::weak_ptr<detail::TensorData>> saved = {};
    int users = 0;  ///< Among the steps that are needed again.
  };

  /// The same, as far as this block and those around it go. `block` may be null.
  static Tensor saved_in(Recomputation* block, const Tensor& x);
  void release();
  void restore();

  std::shared_ptr<Recomputation> outer_;
  std::vector<Step> steps_;
  std::unordered_map<uint64_t, int> step_of_;  ///< By the result's identity.
  bool is_released_ = false;
};

}  // namespace ferry
