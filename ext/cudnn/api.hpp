#pragma once

// The part of cuDNN's legacy interface that ferry uses. It is the same in versions 7.6, 8 and 9.

#include <cstddef>

#include "device/vendor.hpp"

namespace ferry::core::cudnn {

using Handle = void*;  ///< Any of the library's opaque objects.

constexpr int CUDNN_DATA_FLOAT = 0;
constexpr int CUDNN_DATA_DOUBLE = 1;
constexpr int CUDNN_DATA_HALF = 2;
constexpr int CUDNN_DATA_BFLOAT16 = 9;  // Since 8.
constexpr int CUDNN_TENSOR_NCHW = 0;
constexpr int CUDNN_TENSOR_NHWC = 1;
constexpr int CUDNN_CROSS_CORRELATION = 1;
constexpr int CUDNN_DEFAULT_MATH = 0;
constexpr int CUDNN_TENSOR_OP_MATH = 1;
constexpr int CUDNN_FMA_MATH = 3;  // Since 8.
constexpr int CUDNN_DETERMINISTIC = 1;
constexpr int CUDNN_ACTIVATION_RELU = 1;
constexpr int CUDNN_ACTIVATION_IDENTITY = 5;
constexpr int CUDNN_PROPAGATE_NAN = 1;

/// An entry of a _v7 list. The three directions' structs are alike.
struct Offer {
  int algorithm;
  int status;
  float time;
  size_t memory;
  int determinism;
  int math;
  int reserved[3];
};

std::string explain(int status);

template <class... Arguments>
using Call = VendorCall<explain, Arguments...>;

// Each direction's calls take the descriptors of its two arguments, then the convolution's, then
// the result's.
using ListCall = Call<Handle, Handle, Handle, Handle, Handle, int, int*, Offer*>;
using WorkspaceCall = Call<Handle, Handle, Handle, Handle, Handle, int, size_t*>;
using RunCall = Call<Handle, const void*, Handle, const void*, Handle, const void*, Handle, int,
                     void*, size_t, const void*, Handle, void*>;

struct Api {
  SharedLibrary library;

  Call<Handle*> create{library, "cudnnCreate"};
  Call<Handle, Handle> set_stream{library, "cudnnSetStream"};

  Call<Handle*> create_tensor{library, "cudnnCreateTensorDescriptor"};
  Call<Handle> destroy_tensor{library, "cudnnDestroyTensorDescriptor"};
  Call<Handle, int, int, const int*, const int*> set_tensor{library, "cudnnSetTensorNdDescriptor"};

  Call<Handle*> create_filter{library, "cudnnCreateFilterDescriptor"};
  Call<Handle> destroy_filter{library, "cudnnDestroyFilterDescriptor"};
  Call<Handle, int, int, int, const int*> set_filter{library, "cudnnSetFilterNdDescriptor"};

  Call<Handle*> create_convolution{library, "cudnnCreateConvolutionDescriptor"};
  Call<Handle> destroy_convolution{library, "cudnnDestroyConvolutionDescriptor"};
  Call<Handle, int, const int*, const int*, const int*, int, int> set_convolution{
      library, "cudnnSetConvolutionNdDescriptor"};
  Call<Handle, int> set_groups{library, "cudnnSetConvolutionGroupCount"};
  Call<Handle, int> set_math{library, "cudnnSetConvolutionMathType"};

  Call<Handle*> create_activation{library, "cudnnCreateActivationDescriptor"};
  Call<Handle> destroy_activation{library, "cudnnDestroyActivationDescriptor"};
  Call<Handle, int, int, double> set_activation{library, "cudnnSetActivationDescriptor"};

  // In the order of ferry's Direction.
  ListCall list[3] = {{library, "cudnnGetConvolutionForwardAlgorithm_v7"},
                      {library, "cudnnGetConvolutionBackwardDataAlgorithm_v7"},
                      {library, "cudnnGetConvolutionBackwardFilterAlgorithm_v7"}};
  WorkspaceCall workspace[3] = {{library, "cudnnGetConvolutionForwardWorkspaceSize"},
                                {library, "cudnnGetConvolutionBackwardDataWorkspaceSize"},
                                {library, "cudnnGetConvolutionBackwardFilterWorkspaceSize"}};
  RunCall run[3] = {{library, "cudnnConvolutionForward"},
                    {library, "cudnnConvolutionBackwardData"},
                    {library, "cudnnConvolutionBackwardFilter"}};

  Call<Handle, const void*, Handle, const void*, Handle, const void*, Handle, int, void*, size_t,
       const void*, Handle, const void*, Handle, const void*, Handle, Handle, void*>
      run_fused{library, "cudnnConvolutionBiasActivationForward"};
};

}  // namespace ferry::core::cudnn
