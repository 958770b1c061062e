#pragma once

#include <stdexcept>

#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// The base of all that ferry throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Sizes, axes or element types that do not fit together.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// A device that is missing, unusable or failing, or tensors on different devices.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A device's memory is full, or the host's is at a limit, even after ferry gave back its cache.
class OutOfMemoryError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// A file that cannot be read or written, or does not hold what it should.
class FileError : public Error {
 public:
  using Error::Error;
};

}  // namespace ferry
FERRY_EXPORT_END
