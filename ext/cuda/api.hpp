#pragma once

// The part of the CUDA driver's interface that ferry uses. Many bare names still resolve to older
// entry points with other signatures, so each function is asked for by its exact name.

#include <cstddef>
#include <cstdint>

#include "device/vendor.hpp"

namespace ferry::core::cuda {

using Handle = void*;  ///< Any of the driver's opaque objects.
using DevicePointer = unsigned long long;

constexpr int CUDA_ERROR_OUT_OF_MEMORY = 2;
constexpr int CUDA_ERROR_STUB_LIBRARY = 34;
constexpr int CUDA_ERROR_NO_DEVICE = 100;
constexpr int CUDA_ERROR_SYSTEM_NOT_READY = 802;
constexpr int CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803;
constexpr int CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE = 804;
constexpr int CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1;
constexpr int CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
constexpr int CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH = 95;
constexpr int CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97;
constexpr int CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
constexpr int CU_JIT_ERROR_LOG_BUFFER = 5;
constexpr int CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6;
constexpr int CU_JIT_INPUT_PTX = 1;
constexpr int CU_STREAM_NON_BLOCKING = 1;
constexpr int CU_STREAM_CAPTURE_MODE_RELAXED = 2;
constexpr int CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6;
constexpr int CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1;
constexpr int CU_TENSOR_MAP_INTERLEAVE_NONE = 0;
constexpr int CU_TENSOR_MAP_SWIZZLE_32B = 1;
constexpr int CU_TENSOR_MAP_SWIZZLE_64B = 2;
constexpr int CU_TENSOR_MAP_SWIZZLE_128B = 3;
constexpr int CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2;
constexpr int CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct alignas(64) EncodedMap {
  uint64_t words[16];
};

/// The stub library fails even in cuGetErrorName, so ferry keeps its own words.
std::string explain(int status);

template <class... Arguments>
using Call = VendorCall<explain, Arguments...>;

/// What every driver has, however old or broken.
struct StartApi {
  SharedLibrary library;

  Call<unsigned> init{library, "cuInit"};
  Call<int*> version{library, "cuDriverGetVersion"};
};

struct Api {
  SharedLibrary library;

  Call<int*> device_count{library, "cuDeviceGetCount"};
  Call<int*, int> get_device{library, "cuDeviceGet"};
  Call<char*, int, int> device_name{library, "cuDeviceGetName"};
  Call<size_t*, int> device_memory{library, "cuDeviceTotalMem_v2"};
  Call<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};

  Call<Handle*, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Call<Handle> push_context{library, "cuCtxPushCurrent_v2"};
  Call<Handle*> pop_context{library, "cuCtxPopCurrent_v2"};

  Call<DevicePointer*, size_t> allocate{library, "cuMemAlloc_v2"};
  Call<DevicePointer> free{library, "cuMemFree_v2"};
  Call<void**, size_t> allocate_pinned{library, "cuMemAllocHost_v2"};
  Call<DevicePointer, const void*, size_t, Handle> upload{library, "cuMemcpyHtoDAsync_v2"};
  Call<void*, DevicePointer, size_t, Handle> download{library, "cuMemcpyDtoHAsync_v2"};
  Call<DevicePointer, DevicePointer, size_t, Handle> copy{library, "cuMemcpyDtoDAsync_v2"};

  Call<Handle*, unsigned> create_stream{library, "cuStreamCreate"};
  Call<Handle> wait_for_stream{library, "cuStreamSynchronize"};
  Call<Handle*, unsigned> create_event{library, "cuEventCreate"};
  Call<Handle, Handle> record_event{library, "cuEventRecord"};
  Call<Handle, Handle, unsigned> follow_event{library, "cuStreamWaitEvent"};
  Call<Handle> wait_for_event{library, "cuEventSynchronize"};

  Call<unsigned, int*, void**, Handle*> create_link{library, "cuLinkCreate_v2"};
  Call<Handle, int, void*, size_t, const char*, unsigned, int*, void**> add_to_link{
      library, "cuLinkAddData_v2"};
  Call<Handle, void**, size_t*> complete_link{library, "cuLinkComplete"};
  Call<Handle> destroy_link{library, "cuLinkDestroy"};
  Call<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  Call<Handle> unload_module{library, "cuModuleUnload"};
  Call<Handle*, Handle, const char*> get_function{library, "cuModuleGetFunction"};
  Call<Handle, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
       void**>
      launch{library, "cuLaunchKernel"};
  Call<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**>
      launch_cooperative{library, "cuLaunchCooperativeKernel"};

  Call<Handle, int*> is_capturing{library, "cuStreamIsCapturing"};
  Call<Handle, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Call<Handle, Handle*> end_capture{library, "cuStreamEndCapture"};
  Call<Handle*, Handle, Handle*, char*, size_t> instantiate_graph{library, "cuGraphInstantiate_v2"};
  Call<Handle> destroy_graph{library, "cuGraphDestroy"};
  Call<Handle, Handle> launch_graph{library, "cuGraphLaunch"};
  Call<Handle> destroy_instance{library, "cuGraphExecDestroy"};
};

/// What drivers have from CUDA 12.3 on, when graphs learned to overlap launches.
struct HopperApi {
  static constexpr int oldest_version = 12030;

  SharedLibrary library;

  Call<const LaunchConfig*, Handle, void**, void**> launch{library, "cuLaunchKernelEx"};
  Call<Handle*, const void*, int*, void**, unsigned, int*, void**, unsigned> load_library{
      library, "cuLibraryLoadData"};
  Call<Handle*, Handle> module_of_library{library, "cuLibraryGetModule"};
  Call<Handle> unload_library{library, "cuLibraryUnload"};
  Call<EncodedMap*, int, unsigned, void*, const uint64_t*, const uint64_t*, const unsigned*,
       const unsigned*, int, int, int, int>
      encode_tiles{library, "cuTensorMapEncodeTiled"};
  Call<EncodedMap*, int, unsigned, void*, const uint64_t*, const uint64_t*, const int*, const int*,
       unsigned, unsigned, const unsigned*, int, int, int, int>
      encode_windows{library, "cuTensorMapEncodeIm2col"};
};

}  // namespace ferry::core::cuda
