#include "inputs.hpp"

#include <algorithm>

#include "protocols.hpp"

namespace ferry::python {
namespace {

/// Null if the capsule holds something else.
template <class Managed>
const Managed* managed_in(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, capsule_name<Managed>) == 0) return nullptr;
  return static_cast<const Managed*>(PyCapsule_GetPointer(capsule, capsule_name<Managed>));
}

}  // namespace

Inputs::Inputs(PyObject* capsules) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(capsules); ++i)
    tensors_.push_back(tensor_in(PyTuple_GetItem(capsules, i)));
}

const DLManagedTensorVersioned* Inputs::tensor_in(PyObject* capsule) {
  if (const auto* versioned = managed_in<DLManagedTensorVersioned>(capsule)) return versioned;
  const auto* legacy = managed_in<DLManagedTensor>(capsule);
  converted_.push_back({.version = core::dlpack_version,
                        .dl_tensor = legacy ? legacy->dl_tensor : numpy_tensor_in(capsule)});
  return &converted_.back();
}

DLTensor Inputs::numpy_tensor_in(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, nullptr) == 0)
    fail(PyExc_TypeError, "An input's __dlpack__ gave something that is not an unused capsule.");
  const auto& array = *static_cast<const ArrayInterface*>(PyCapsule_GetPointer(capsule, nullptr));
  const auto* kind = std::ranges::find(number_kinds, array.kind, &NumberKind::numpy);
  constexpr int plain = ArrayInterface::aligned | ArrayInterface::not_swapped;
  if (array.two != 2 || kind == std::end(number_kinds) || (array.flags & plain) != plain)
    fail(PyExc_TypeError, "An input is not an aligned array of numbers in native byte order.");

  const DLDataType dtype = {kind->dlpack, static_cast<uint8_t>(8 * array.item_bytes), 1};
  DLTensor tensor = {array.data, {kDLCPU, 0}, array.rank, dtype, array.shape};
  if (array.byte_strides == nullptr) return tensor;
  auto& strides = strides_.emplace_back(array.byte_strides, array.byte_strides + array.rank);
  for (int64_t& stride : strides) stride /= array.item_bytes;
  tensor.strides = strides.data();
  return tensor;
}

}  // namespace ferry::python
