#include "status.hpp"

#include <new>

#include "platform/limits/memory.hpp"

namespace ferry::c {
namespace {

// The exception itself is kept, since copying its message could fail.
thread_local std::exception_ptr latest_failure;
thread_local const char* latest_message = "";

template <class Kind>
bool is(const std::exception& error) {
  return dynamic_cast<const Kind*>(&error) != nullptr;
}

}  // namespace

ferry_status status_of_exception() noexcept {
  latest_failure = std::current_exception();
  try {
    throw;
  } catch (const std::bad_alloc&) {
    latest_message = "cpu is out of memory.";
    try {
      throw core::out_of_host_memory();
    } catch (const OutOfMemoryError&) {
      return status_of_exception();
    } catch (...) {
      return FERRY_MEMORY_ERROR;
    }
  } catch (const std::exception& error) {
    latest_message = error.what();
    if (is<OutOfMemoryError>(error)) return FERRY_MEMORY_ERROR;
    if (is<DeviceError>(error)) return FERRY_DEVICE_ERROR;
    if (is<ShapeError>(error)) return FERRY_SHAPE_ERROR;
    if (is<FileError>(error)) return FERRY_FILE_ERROR;
  } catch (...) {
    latest_message = "A callback or another library threw something that is not a std::exception.";
  }
  return FERRY_ERROR;
}

}  // namespace ferry::c

const char* ferry_error_message() { return ferry::c::latest_message; }
