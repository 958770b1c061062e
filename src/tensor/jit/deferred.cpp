#include "tensor/jit/deferred.hpp"

#include <algorithm>

#include "platform/forks.hpp"
#include "tensor/apply.hpp"

namespace ferry {
namespace {

/// Working a chain out, tracing it and destroying it all recurse.
constexpr int deepest_chain = 128;

bool can_any_device_run(const core::Primitive& primitive) {
  const auto* map = std::get_if<core::Map>(&primitive);
  if (map == nullptr) return core::is_view(primitive);
  return std::ranges::count(map->expr->code, DType::f64, &core::Instruction::dtype) == 0;
}

}  // namespace

const detail::TensorData& detail::TensorData::evaluated() const {
  return deferred ? Internals::data(deferred->value()) : *this;
}

Deferred::Deferred(uint64_t trace, core::Backend& device, core::Primitive primitive,
                   std::span<const Tensor> inputs, const core::Operand& result)
    : trace_(trace),
      device_(device),
      primitive_(std::move(primitive)),
      result_(result),
      inputs_(inputs.begin(), inputs.end()) {
  if (!can_any_device_run(primitive_)) operations_ += most_portable;
  for (Tensor& input : inputs_) {
    if (const auto& earlier = Internals::data(input).deferred;
        earlier && earlier->depth_ >= deepest_chain)
      input = evaluated(input);
    const detail::TensorData& data = Internals::data(input);
    if (data.deferred) depth_ = std::max(depth_, data.deferred->depth_ + 1);
    const int more = data.deferred          ? data.deferred->operations_
                     : data.operand.is_iota ? 0
                                            : most_portable;
    operations_ = std::min(operations_ + more, most_portable + 1);
  }
}

std::optional<std::vector<Tensor>> Deferred::inputs() {
  const core::Lock lock(mutex_);
  return value_.has_value() ? std::nullopt : std::optional(inputs_);
}

const Tensor& Deferred::value() {
  const core::Lock lock(mutex_);
  if (!value_.has_value()) {
    value_ = run_now(device_, primitive_, inputs_, result_);
    inputs_.clear();
  }
  return value_;
}

}  // namespace ferry
