#include "io/borrowing.hpp"

#include "backends/cpu/cpu.hpp"
#include "tensor/data.hpp"

namespace ferry {

Tensor tensor_over(const Bytes& bytes, DType dtype, const Shape& shape) {
  // Kernels take a buffer's start to be aligned, and never touch what lies before its elements.
  const auto address = reinterpret_cast<uintptr_t>(bytes.view.data());
  const uintptr_t misalignment = address % core::buffer_alignment;
  core::Layout layout = core::row_major_layout(shape);
  layout.offset = static_cast<int64_t>(misalignment) / size_of(dtype);
  const core::Memory memory(reinterpret_cast<void*>(address - misalignment),
                            BorrowedMemory{[owner = bytes.owner] {}});
  return Internals::make_tensor({{dtype, layout}, &core::cpu::backend(), memory});
}

}  // namespace ferry
