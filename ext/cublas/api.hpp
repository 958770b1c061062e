#pragma once

// The part of cuBLASLt's interface that ferry uses. It is the same in versions 11, 12 and 13.

#include <cstddef>
#include <cstdint>

#include "device/vendor.hpp"

namespace ferry::core::cublas {

using Handle = void*;  ///< Any of the library's opaque objects.

constexpr int CUDA_R_32F = 0;
constexpr int CUDA_R_64F = 1;
constexpr int CUDA_R_16F = 2;
constexpr int CUDA_R_16BF = 14;
constexpr int CUBLAS_COMPUTE_32F = 68;
constexpr int CUBLAS_COMPUTE_64F = 70;
constexpr int CUBLAS_COMPUTE_32F_FAST_TF32 = 77;
constexpr int CUBLAS_OP_N = 0;
constexpr int CUBLAS_OP_T = 1;
constexpr int CUBLASLT_MATMUL_DESC_TRANSA = 3;
constexpr int CUBLASLT_MATMUL_DESC_TRANSB = 4;
constexpr int CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5;
constexpr int CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6;
constexpr int CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1;
constexpr int CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7;
constexpr int CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8;
constexpr int CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2;

/// An entry of the heuristic's list.
struct Offer {
  uint64_t algorithm[8];
  size_t workspace;
  int status;
  float waves;
  int reserved[4];
};

std::string explain(int status);

template <class... Arguments>
using Call = VendorCall<explain, Arguments...>;
using SetAttribute = Call<Handle, int, const void*, size_t>;

struct Api {
  SharedLibrary library;

  Call<Handle*> create{library, "cublasLtCreate"};

  Call<Handle*, int, int> create_product{library, "cublasLtMatmulDescCreate"};
  Call<Handle> destroy_product{library, "cublasLtMatmulDescDestroy"};
  SetAttribute set_product{library, "cublasLtMatmulDescSetAttribute"};

  Call<Handle*, int, uint64_t, uint64_t, int64_t> create_layout{library,
                                                                "cublasLtMatrixLayoutCreate"};
  Call<Handle> destroy_layout{library, "cublasLtMatrixLayoutDestroy"};
  SetAttribute set_layout{library, "cublasLtMatrixLayoutSetAttribute"};

  Call<Handle*> create_preference{library, "cublasLtMatmulPreferenceCreate"};
  Call<Handle> destroy_preference{library, "cublasLtMatmulPreferenceDestroy"};
  SetAttribute set_preference{library, "cublasLtMatmulPreferenceSetAttribute"};

  Call<Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Offer*, int*> list{
      library, "cublasLtMatmulAlgoGetHeuristic"};
  Call<Handle, Handle, const void*, const void*, Handle, const void*, Handle, const void*,
       const void*, Handle, void*, Handle, const void*, void*, size_t, Handle>
      run{library, "cublasLtMatmul"};
};

}  // namespace ferry::core::cublas
