#pragma once

// The part of NCCL's interface that ferry uses.

#include <cstddef>

#include "device/vendor.hpp"

namespace ferry::core::nccl {

using Handle = void*;  ///< An ncclComm_t or a stream.

struct UniqueId {
  char bytes[128];
};

constexpr int ncclSuccess = 0, ncclInProgress = 7;
constexpr int ncclSum = 0, ncclMax = 2, ncclMin = 3;
constexpr int ncclUint8 = 1, ncclInt32 = 2, ncclInt64 = 4, ncclFloat32 = 7, ncclFloat64 = 8;

std::string explain(int status);

template <class... Arguments>
using Call = VendorCall<explain, Arguments...>;

struct Api {
  SharedLibrary library;

  Call<UniqueId*> new_id{library, "ncclGetUniqueId"};
  Call<Handle*, int, UniqueId, int> join{library, "ncclCommInitRank"};
  Call<Handle> leave{library, "ncclCommDestroy"};
  Call<Handle> abort{library, "ncclCommAbort"};
  Call<Handle, int*> async_error{library, "ncclCommGetAsyncError"};
  Call<const void*, void*, size_t, int, int, Handle, Handle> allreduce{library, "ncclAllReduce"};
  Call<const void*, void*, size_t, int, int, Handle, Handle> broadcast{library, "ncclBroadcast"};
};

}  // namespace ferry::core::nccl
