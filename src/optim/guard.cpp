#include "optim/guard.hpp"

#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "nn/precision.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

/// Faults are u8, and their maximum is the worst. That of a result is 1.
constexpr int in_gradient = 2;
/// About as many as one kernel takes, so that a plan compiles the kernels side by side.
constexpr size_t parts_at_once = 40;

Tensor faults_of(const Tensor& gradient, const Tensor& probe) {
  static const Pointwise worst([](const Tensor& g, const Tensor& zero) {
    return where(isfinite(g), isnan(zero).to(DType::u8), in_gradient);
  });
  if (!gradient.has_value()) return isnan(probe).to(DType::u8);
  return probe.has_value() ? worst(gradient, probe) : worst(gradient, 0.0);
}

/// In the order of its memory, which takes no copy.
Tensor flattened(const Tensor& x) {
  return reshape(permute(x, core::memory_order(layout_of(x))), {x.elements()});
}

}  // namespace

Guard::Guard(const std::vector<Tensor>& gradients, const Device& device) : device_(device) {
  suspects_.reserve(gradients.size());
  for (const Tensor& gradient : gradients) suspects_.push_back({gradient});
}

void Guard::check(size_t gradient, const Tensor& result, const Tensor& old) {
  using In = const Tensor&;
  static const Pointwise with_value([](In x, In probe) { return widened(x) * 0 + probe; });
  static const Pointwise with_change(
      [](In x, In before, In probe) { return widened(where(x == before, 0, x)) * 0 + probe; });
  if (!is_floating(result.dtype())) return;
  const bool is_alike = result.shape() == suspects_[gradient].gradient.shape();
  Tensor& probe = (is_alike ? suspects_[gradient] : suspects_.emplace_back()).probe;
  const TensorOrNumber so_far = probe.has_value() ? TensorOrNumber(probe) : TensorOrNumber(0.0);
  probe = old.has_value() ? with_change(result, old, so_far) : with_value(result, so_far);
}

// A GPU's plan reduces a concatenation without making it, in one kernel for many parts.
Guard::Verdict Guard::verdict() const {
  Tensor worst;
  std::vector<Tensor> parts;
  for (const Suspect& suspect : suspects_) {
    const Tensor faults = faults_of(suspect.gradient, suspect.probe);
    if (faults.elements() > 0) parts.push_back(flattened(faults));
    if (parts.empty() || (parts.size() < parts_at_once && &suspect != &suspects_.back())) continue;
    const Tensor found = max(concatenate(parts));
    worst = worst.has_value() ? maximum(worst, found) : found;
    parts.clear();
  }
  if (!worst.has_value()) worst = zeros({}, DType::u8).to(device_);
  return {worst == 0, worst == in_gradient};
}

}  // namespace ferry
