#pragma once

#include "api.hpp"
#include "plugins/cuda_library.hpp"

namespace ferry::core::cublas {

/// A cuBLASLt that this process has loaded.
struct Library {
  explicit Library(const SharedLibrary& loaded);

  const Api api;
  LibraryHandles handles;
};

/// How many entries of the heuristic's list are candidates.
constexpr int offers_tried = 4;

/// Prepares a bare problem with the entry at `rank` in the list. `library` is called, and so
/// cuBLASLt loaded, only if it could express the problem.
Prepared prepare_matmul(const std::function<Library&()>& library, CudaBackend& device,
                        const Problem& problem, const Demands& demands, int rank);

}  // namespace ferry::core::cublas
