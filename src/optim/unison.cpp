#include "optim/unison.hpp"

#include "ferry/device.hpp"
#include "tensor/jit/varying.hpp"

namespace ferry {

Unison::Unison(const Leader* leader, const Device& device)
    : leader_(leader),
      may_differ_(leader != nullptr && !leader->has_same_hardware(device)),
      varying_before_(varying_operations) {}

void Unison::settle(std::vector<Tensor> results, Use use) {
  if (leader_ != nullptr && varying_operations != varying_before_) may_differ_ = true;
  if (may_differ_) {
    waiting_.push_back({std::move(results), std::move(use)});
    return;
  }
  use(results);
  varying_before_ = varying_operations;
}

void Unison::finish() {
  std::vector<Tensor*> all;
  for (Waiting& entry : waiting_) {
    for (Tensor& result : entry.results) {
      if (result.has_value()) all.push_back(&result);
    }
  }
  if (!all.empty()) leader_->broadcast(all);
  for (const Waiting& entry : waiting_) entry.use(entry.results);
}

}  // namespace ferry
