#pragma once

// DLPack's header, with the tensor that version 1 added. Debian 12's is version 0.6.

#include <dlpack/dlpack.h>

#include <cstdint>

#ifndef DLPACK_MAJOR_VERSION
struct DLPackVersion {
  uint32_t major, minor;
};

struct DLManagedTensorVersioned {
  DLPackVersion version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned* self);
  uint64_t flags;
  DLTensor dl_tensor;
};

#define DLPACK_FLAG_BITMASK_READ_ONLY 1UL
#endif

namespace ferry::core {

/// What ferry's tensors say that they follow, whichever header it is built with.
constexpr DLPackVersion dlpack_version = {1, 0};

}  // namespace ferry::core
