#pragma once

// Tensors on their way in from the caller, and back out.

#include <span>
#include <vector>

#include "base/dlpack.hpp"
#include "ferry/tensor.hpp"

namespace ferry::c {

/// It must be gone before the caller has its memory back.
Tensor borrowed(const DLManagedTensor& given);
Tensor borrowed(const DLManagedTensorVersioned& given);

/// Has ferry's later work on a CUDA device wait for all that is now on the caller's stream.
void follow(const Device& device, void* stream);

/// Gives the caller each result as memory of its own on `home`. It sets no output unless it can
/// set all.
void hand_over(std::span<const Tensor> results, const Device& home, DLManagedTensor** outputs);
/// The caller will use those on CUDA on `stream`.
void hand_over(std::span<const Tensor> results, const Device& home, void* stream,
               DLManagedTensorVersioned** outputs);

}  // namespace ferry::c
