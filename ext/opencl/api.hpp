#pragma once

// The part of OpenCL 1.2 that ferry uses. Each object that a driver makes starts with a pointer to
// the driver's table of functions, whose order cl_khr_icd fixes. Calling through it, as
// libOpenCL.so.1 does, lets ferry leave a broken driver out and use one that has no .icd file.

#include <cstddef>
#include <cstdint>

#include "device/vendor.hpp"

namespace ferry::core::opencl {

using Handle = void*;  ///< Any of the driver's opaque objects.

constexpr int CL_DEVICE_NOT_FOUND = -1;
constexpr int CL_MEM_OBJECT_ALLOCATION_FAILURE = -4;
constexpr int CL_OUT_OF_RESOURCES = -5;
constexpr int CL_OUT_OF_HOST_MEMORY = -6;
constexpr int CL_INVALID_BUFFER_SIZE = -61;
constexpr int CL_PLATFORM_NOT_FOUND_KHR = -1001;
constexpr unsigned CL_DEVICE_TYPE = 0x1000;
constexpr unsigned CL_DEVICE_VENDOR_ID = 0x1001;
constexpr unsigned CL_DEVICE_MAX_COMPUTE_UNITS = 0x1002;
constexpr unsigned CL_DEVICE_MAX_WORK_GROUP_SIZE = 0x1004;
constexpr unsigned CL_DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010;
constexpr unsigned CL_DEVICE_SINGLE_FP_CONFIG = 0x101B;
constexpr unsigned CL_DEVICE_GLOBAL_MEM_SIZE = 0x101F;
constexpr unsigned CL_DEVICE_LOCAL_MEM_SIZE = 0x1023;
constexpr unsigned CL_DEVICE_COMPILER_AVAILABLE = 0x1028;
constexpr unsigned CL_DEVICE_NAME = 0x102B;
constexpr unsigned CL_DEVICE_VERSION = 0x102F;
constexpr unsigned CL_DEVICE_EXTENSIONS = 0x1030;
constexpr unsigned CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035;
constexpr unsigned CL_CONTEXT_PLATFORM = 0x1084;
constexpr unsigned CL_PROGRAM_BUILD_LOG = 0x1183;
constexpr unsigned CL_KERNEL_WORK_GROUP_SIZE = 0x11B0;
constexpr uint64_t CL_DEVICE_TYPE_CPU = 2;
constexpr uint64_t CL_DEVICE_TYPE_GPU = 4;
constexpr uint64_t CL_DEVICE_TYPE_ALL = 0xFFFFFFFF;
constexpr uint64_t CL_FP_FMA = 32;
constexpr uint64_t CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT = 128;
constexpr uint64_t CL_MEM_READ_WRITE = 1;

std::string explain(int status);

/// A driver's table of functions.
using Table = void* const*;

/// The function at one place in the table.
template <class... Arguments>
struct Call : VendorCall<explain, Arguments...> {
  Call(Table table, int place, const char* name)
      : VendorCall<explain, Arguments...>(reinterpret_cast<int (*)(Arguments...)>(table[place]),
                                          name) {}
};

/// Likewise, for a function that returns a new object and gives its status through a last argument.
template <class... Arguments>
class Create {
 public:
  using Signature = Handle(Arguments..., int*);

  Create(Table table, int place, const char* name)
      : function_(reinterpret_cast<Signature*>(table[place])), name_(name) {}

  Handle operator()(Arguments... arguments) const {
    int status = 0;
    Handle object = attempt(arguments..., &status);
    if (status != 0) throw_failed_call(name_, explain(status));
    return object;
  }
  Handle attempt(Arguments... arguments, int* status) const {
    return function_(arguments..., status);
  }

 private:
  Signature* function_;
  const char* name_;
};

/// What it takes to list and describe devices.
struct QueryApi {
  Table table;

  Call<Handle, uint64_t, unsigned, Handle*, unsigned*> device_ids{table, 2, "clGetDeviceIDs"};
  Call<Handle, unsigned, size_t, void*, size_t*> device_info{table, 3, "clGetDeviceInfo"};
};

struct Api {
  Table table;

  Create<const intptr_t*, unsigned, const Handle*, void*, void*> create_context{table, 4,
                                                                                "clCreateContext"};
  Create<Handle, Handle, uint64_t> create_queue{table, 9, "clCreateCommandQueue"};
  Create<Handle, uint64_t, size_t, void*> create_buffer{table, 14, "clCreateBuffer"};
  Call<Handle> release_buffer{table, 18, "clReleaseMemObject"};

  Create<Handle, unsigned, const char**, const size_t*> create_program{table, 26,
                                                                       "clCreateProgramWithSource"};
  Call<Handle> release_program{table, 29, "clReleaseProgram"};
  Call<Handle, unsigned, const Handle*, const char*, void*, void*> build_program{table, 30,
                                                                                 "clBuildProgram"};
  Call<Handle, Handle, unsigned, size_t, void*, size_t*> build_info{table, 33,
                                                                    "clGetProgramBuildInfo"};
  Create<Handle, const char*> create_kernel{table, 34, "clCreateKernel"};
  Call<Handle> release_kernel{table, 37, "clReleaseKernel"};
  Call<Handle, unsigned, size_t, const void*> set_argument{table, 38, "clSetKernelArg"};
  Call<Handle, Handle, unsigned, size_t, void*, size_t*> group_info{table, 40,
                                                                    "clGetKernelWorkGroupInfo"};

  Call<unsigned, const Handle*> wait_for_events{table, 41, "clWaitForEvents"};
  Call<Handle> release_event{table, 44, "clReleaseEvent"};
  Call<Handle> flush{table, 46, "clFlush"};
  Call<Handle> finish{table, 47, "clFinish"};

  // Each of these ends with the events to wait for, and a place for its own.
  Call<Handle, Handle, unsigned, size_t, size_t, void*, unsigned, const Handle*, Handle*> read{
      table, 48, "clEnqueueReadBuffer"};
  Call<Handle, Handle, unsigned, size_t, size_t, const void*, unsigned, const Handle*, Handle*>
      write{table, 49, "clEnqueueWriteBuffer"};
  Call<Handle, Handle, Handle, size_t, size_t, size_t, unsigned, const Handle*, Handle*> copy{
      table, 50, "clEnqueueCopyBuffer"};
  Call<Handle, Handle, unsigned, const size_t*, const size_t*, const size_t*, unsigned,
       const Handle*, Handle*>
      launch{table, 59, "clEnqueueNDRangeKernel"};
};

inline Table table_of(Handle object) { return *static_cast<const Table*>(object); }

/// The answer of one of the clGet...Info functions, as text.
template <class Query, class... Subject>
std::string text_info(const Query& query, Subject... subject) {
  size_t bytes = 0;
  query(subject..., 0, nullptr, &bytes);
  std::string text(bytes, '\0');
  query(subject..., bytes, text.data(), nullptr);
  text.erase(text.find_last_not_of(std::string_view("\0 \n", 3)) + 1);
  return text;
}

template <class Number>
Number device_number(Handle device, unsigned what) {
  Number number = 0;
  QueryApi{table_of(device)}.device_info(device, what, sizeof number, &number, nullptr);
  return number;
}

inline std::string device_text(Handle device, unsigned what) {
  return text_info(QueryApi{table_of(device)}.device_info, device, what);
}

}  // namespace ferry::core::opencl
