#include "tensor/jit/trace.hpp"

#include <utility>

#include "base/format.hpp"
#include "platform/forks.hpp"

namespace ferry {
namespace {

thread_local Trace* innermost = nullptr;
std::atomic<uint64_t> traces_started = 0;

[[noreturn]] void throw_escaped() {
  throw Error(
      "This tensor is a placeholder from inside compile() or a Pointwise, and has no value "
      "elsewhere. Return it from the function, or keep it in a State.");
}

}  // namespace

Trace::Trace() : outer_(std::exchange(innermost, this)), number_(++traces_started) {}

Trace::~Trace() { innermost = outer_; }

Trace* Trace::current() { return innermost; }

void Trace::keep_to(core::Backend& device) {
  if (device_ != nullptr && device_ != &device) {
    throw DeviceError(fmt::format(
        "A compiled function runs on one device, but this one uses {} and {}. Move the model and "
        "the inputs to the same one first, and draw random numbers with rand_like().",
        device_->name(), device.name()));
  }
  device_ = &device;
}

Tensor Trace::placeholder(core::Backend& device, const core::Operand& operand, int node) {
  keep_to(device);
  return Internals::make_tensor({operand, &device, nullptr, number_, node});
}

int Trace::add_source(const core::Operand& operand, Source source) {
  const bool is_argument = !source.cell && !source.constant.has_value();
  sources_.push_back(std::move(source));
  return graph_.add_source(operand, is_argument);
}

Tensor Trace::add_input(core::Backend& device, const core::Operand& operand) {
  return placeholder(device, operand, add_source(operand, {}));
}

int Trace::node_of(const Tensor& tensor) {
  const detail::TensorData& data = Internals::data(tensor);
  if (data.is_traced()) {
    if (data.trace != number_) throw_escaped();
    return data.node;
  }
  keep_to(*data.device);
  const auto [place, is_new] = constant_nodes_.emplace(data.identity, 0);
  if (is_new) place->second = add_source(data.operand, {.constant = tensor});
  return place->second;
}

Tensor Trace::add(core::Backend& device, const core::Primitive& primitive,
                  std::span<const Tensor> inputs, const core::Operand& result) {
  if (innermost == nullptr) throw_escaped();
  std::vector<int> nodes;
  for (const Tensor& input : inputs) nodes.push_back(innermost->node_of(input));
  const int node = innermost->graph_.add(primitive, std::move(nodes), result);
  return innermost->placeholder(device, result, node);
}

Tensor Trace::afresh(const Tensor& x) {
  const detail::TensorData& data = Internals::data(x);
  if (!data.is_traced() || innermost == nullptr) return x;
  return innermost->placeholder(*data.device, data.operand,
                                innermost->graph_.add_alias(innermost->node_of(x)));
}

Trace::CellUse& Trace::use(const TensorCell& cell) {
  const std::shared_ptr<detail::CellData>& data = Internals::data(cell);
  {
    const core::Lock lock(data->mutex);
    data->traced_handles.insert(&cell);
  }
  keep_to(*data->device);
  const auto [place, is_new] = cell_places_.emplace(data.get(), cells_.size());
  if (is_new) {
    const int node = add_source(data->operand, {.cell = data});
    cells_.push_back({data, node, placeholder(*data->device, data->operand, node)});
  }
  return cells_[place->second];
}

void Trace::set(const TensorCell& cell, const Tensor& value) {
  CellUse& used = use(cell);
  used.value = value;
  used.is_set = true;
}

}  // namespace ferry
