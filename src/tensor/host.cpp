#include "tensor/host.hpp"

#include "backends/cpu/cpu.hpp"
#include "platform/mapping.hpp"
#include "tensor/apply.hpp"

namespace ferry {

Tensor host_tensor(DType dtype, const Shape& shape,
                   const std::function<void(std::span<std::byte>)>& fill) {
  core::Backend& host = core::cpu::backend();
  const core::Operand operand{dtype, core::row_major_layout(shape)};
  core::Memory memory = host.pool().allocate(operand.buffer_bytes());
  fill({static_cast<std::byte*>(memory.get()), static_cast<size_t>(operand.buffer_bytes())});
  return Internals::make_tensor({operand, &host, std::move(memory)});
}

HostBytes::HostBytes(const Tensor& tensor) {
  require_value(tensor, "read a tensor");
  owner_ = in_order(stop_gradient(tensor).to(Device()), core::row_major_order(tensor.rank()));
  bytes_ = {static_cast<const std::byte*>(Internals::data(owner_).first_element().address()),
            static_cast<size_t>(tensor.elements() * size_of(tensor.dtype()))};
  core::guard_mapping_at(bytes_.data());
}

// NOLINTNEXTLINE(bugprone-exception-escape)
HostBytes::~HostBytes() noexcept(false) {
  if (std::uncaught_exceptions() == 0) core::check_mapping_at(bytes_.data());
}

}  // namespace ferry
