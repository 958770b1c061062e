#include "ferry/autocast.hpp"
#include "onnx/running/execution.hpp"
#include "tensor/data.hpp"

namespace ferry::onnx {

void Execution::recall_fixed_values() {
  core::Key key;
  key.add(static_cast<const void*>(&Internals::backend(device_)), Autocast::current());
  for (const Tensor& value : values_) {
    if (value.has_value()) key.add(value.shape(), value.dtype());
  }
  recalled_ = graph_.fixed->find(key.bytes());
  if (!recalled_) {
    noted_ = FixedValues{key.bytes()};
    return;
  }
  for (const auto& [number, one] : recalled_->by_number)
    assign(number, {one.on_host, true, one.declared_half});
}

void Execution::note_if_fixed(int number, bool is_data) {
  if (!noted_ || number == absent || !graph_.values[number].is_fixed) return;
  const Call::Input given = input(number);
  if (!given.tensor.has_value()) return;  // It is in a branch that was not taken.
  FixedValues::One& one =
      noted_->by_number.try_emplace(number, FixedValues::One{given.tensor, given.declared_half})
          .first->second;
  if (is_data && given.tensor.elements() > 1 && !one.on_device.has_value())
    one.on_device = given.tensor.to(device_);
  const auto is_traced = [](const Tensor& x) {
    return x.has_value() && Internals::data(x).is_traced();
  };
  if (is_traced(one.on_host) || is_traced(one.on_device)) noted_.reset();
}

Tensor Execution::copy_on_device(int number) const {
  const FixedValues* known = noted_ ? &*noted_ : recalled_.get();
  if (known == nullptr) return {};
  const auto found = known->by_number.find(number);
  return found == known->by_number.end() ? Tensor() : found->second.on_device;
}

}  // namespace ferry::onnx
