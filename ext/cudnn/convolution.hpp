#pragma once

#include "api.hpp"
#include "plugins/cuda_library.hpp"

namespace ferry::core::cudnn {

/// A cuDNN that this process has loaded.
struct Library {
  Library(const SharedLibrary& loaded, int major_version);

  const Api api;
  const int major;
  LibraryHandles handles;
};

struct Algorithm {
  const char* name;
  int number;
  /// FFT and Winograd round their transforms, so they are not exact to f32.
  bool transforms = false;
};

/// Those that the direction's _v7 list may offer, the likeliest to be fastest first.
std::span<const Algorithm> algorithms_for(Direction direction);

/// The only one that the fused call is sure to take.
Algorithm fused_algorithm();

/// `library` is called, and so cuDNN loaded, only if it could express the problem. That is either
/// bare or has an epilogue.
Prepared prepare_convolution(const std::function<Library&()>& library, CudaBackend& device,
                             const Problem& problem, const Demands& demands, Algorithm algorithm);

}  // namespace ferry::core::cudnn
