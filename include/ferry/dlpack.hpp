#pragma once

// Tensors shared with PyTorch, CuPy, NumPy or JAX without a copy, on the CPU or on CUDA.

#include "ferry/export.hpp"
#include "ferry/tensor.hpp"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

FERRY_EXPORT_BEGIN
namespace ferry {

/// The receiver calls its deleter, and must not write to the memory. Waits for the device first, so
/// that any stream may read it.
DLManagedTensor* to_dlpack(const Tensor& x);
/// The same as DLPack 1 has it, flagged as read-only.
DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& x);

/// Takes ownership, unless it throws. The giver's writes must have finished, and it must make no
/// more. The deleter is called once ferry's last use of the memory has ended.
Tensor from_dlpack(DLManagedTensor* managed);
/// The same for DLPack 1. It may be read-only, since ferry never writes to what it has borrowed.
Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed);

}  // namespace ferry
FERRY_EXPORT_END
