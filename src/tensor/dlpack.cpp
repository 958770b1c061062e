#include "ferry/dlpack.hpp"

#include <algorithm>

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "platform/mapping.hpp"
#include "tensor/apply.hpp"
#include "tensor/dlpack.hpp"

namespace ferry {
namespace {

DType dtype_from(const DLDataType& type) {
  for (const core::DTypeRow& row : core::dtype_rows) {
    if (row.dlpack == type.code && type.bits == 8 * size_of(row.dtype) && type.lanes == 1)
      return row.dtype;
  }
  throw ShapeError(fmt::format(
      "from_dlpack: ferry has no dtype for DLPack's type code {} with {} bits and {} lanes.",
      type.code, type.bits, type.lanes));
}

DLDevice dlpack_device(const core::Backend& device) {
  if (device.is_host()) return {kDLCPU, 0};
  if (device.kind() == core::DeviceKind::cuda)
    return {kDLCUDA, std::stoi(device.name().substr(device.name().find(':') + 1))};
  throw DeviceError(fmt::format(
      "to_dlpack: {} cannot share its memory. Move the tensor to the CPU first.", device.name()));
}

template <class Managed>
struct Export {
  Tensor owner;
  core::Layout layout;
  Managed managed = {};
};

template <class Managed>
Managed* exported_as(const Tensor& x) {
  require_value(x, "share a tensor");
  const DLDevice device = dlpack_device(*Internals::data(x).device);
  const std::optional<int> code = core::row_of(x.dtype()).dlpack;
  if (!code) {
    throw ShapeError(
        fmt::format("to_dlpack: DLPack has no type for {}. Convert the tensor first.", x.dtype()));
  }
  // PyTorch takes no negative strides.
  const core::Strides& strides = layout_of(x).strides;
  const bool can_share =
      !Internals::data(x).operand.is_iota &&
      std::none_of(strides.begin(), strides.end(), [](int64_t stride) { return stride < 0; });
  // Another library would not notice that a mapped file has changed.
  const Tensor shared = core::is_mapped(Internals::data(x).buffer().handle)
                            ? copy_in_order(x, core::memory_order(layout_of(x)))
                        : can_share ? x
                                    : densely(x);
  x.device().synchronize();

  auto* exported = new Export<Managed>{shared, layout_of(shared)};
  const DLDataType type{static_cast<uint8_t>(*code), static_cast<uint8_t>(8 * size_of(x.dtype())),
                        1};
  void* first = x.elements() > 0 ? Internals::data(shared).first_element().address() : nullptr;
  core::Layout& layout = exported->layout;
  exported->managed.dl_tensor = {first, device,           x.rank(),
                                 type,  &layout.shape[0], &layout.strides[0]};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](Managed* self) {
    delete static_cast<Export<Managed>*>(self->manager_ctx);
  };
  return &exported->managed;
}

template <class Managed>
Tensor imported(Managed* managed) {
  if (managed == nullptr) throw Error("from_dlpack: expected a tensor, found a null pointer.");
  const DLTensor& given = managed->dl_tensor;
  const DType dtype = dtype_from(given.dtype);
  core::Backend& device = Internals::backend(device_from(given.device));
  if (given.ndim < 0 || (given.ndim > 0 && given.shape == nullptr)) {
    throw ShapeError(fmt::format("from_dlpack: the tensor has {} axes and no shape.", given.ndim));
  }
  Shape shape;
  for (int axis = 0; axis < given.ndim; ++axis) shape.push_back(given.shape[axis]);
  if (shape.elements() > 0 && given.data == nullptr) {
    throw ShapeError(fmt::format("from_dlpack: the tensor has shape {} and no data.", shape));
  }
  core::Layout layout = core::row_major_layout(shape);
  for (int axis = 0; axis < given.ndim && given.strides != nullptr; ++axis) {
    if (shape[axis] <= 1) continue;
    layout.strides[axis] = given.strides[axis];
    layout.offset += std::max<int64_t>(-given.strides[axis], 0) * (shape[axis] - 1);
  }
  const uintptr_t lowest =
      reinterpret_cast<uintptr_t>(given.data) + given.byte_offset - layout.offset * size_of(dtype);
  if (lowest % size_of(dtype) != 0) {
    throw ShapeError(fmt::format(
        "from_dlpack: the elements are not aligned for {}. Copy the tensor first.", dtype));
  }
  // Kernels take a buffer's start to be aligned, and never touch what lies before its elements.
  const uintptr_t misalignment = lowest % core::buffer_alignment;
  layout.offset += static_cast<int64_t>(misalignment) / size_of(dtype);

  const auto give_back = [managed, &device] {
    try {
      device.synchronize();
    } catch (const Error&) {
      // The device has failed or the process is ending, so nothing will read the memory any more.
    }
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  const core::Memory memory(reinterpret_cast<void*>(lowest - misalignment),
                            BorrowedMemory{give_back});
  return Internals::make_tensor({{dtype, layout}, &device, memory});
}

}  // namespace

Device device_from(const DLDevice& device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {};
  if (device.device_type == kDLCUDA) return Device(fmt::format("cuda:{}", device.device_id));
  throw DeviceError(fmt::format(
      "from_dlpack: expected a tensor on the CPU or on CUDA, found DLPack's device type {}.",
      static_cast<int>(device.device_type)));
}

DLManagedTensor* to_dlpack(const Tensor& x) { return exported_as<DLManagedTensor>(x); }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x) {
  auto* managed = exported_as<DLManagedTensorVersioned>(x);
  managed->version = core::dlpack_version;
  managed->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

Tensor from_dlpack(DLManagedTensor* managed) { return imported(managed); }

Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed) {
  if (managed != nullptr && managed->version.major != core::dlpack_version.major) {
    throw Error(fmt::format("from_dlpack: expected a tensor of DLPack {}, found version {}.{}.",
                            core::dlpack_version.major, managed->version.major,
                            managed->version.minor));
  }
  return imported(managed);
}

}  // namespace ferry
