#pragma once

#include <stdexcept>

namespace ferry {

/// The base of all that ferry throws.
class [[gnu::visibility("default")]] Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Sizes, axes or element types that do not fit together.
class [[gnu::visibility("default")]] ShapeError : public Error {
 public:
  using Error::Error;
};

/// A device that is missing, unusable or failing, or tensors on different devices.
class [[gnu::visibility("default")]] DeviceError : public Error {
 public:
  using Error::Error;
};

/// A device's memory is full, even after ferry gave back what it had cached.
class [[gnu::visibility("default")]] OutOfMemoryError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// A file that cannot be read or written, or does not hold what it should.
class [[gnu::visibility("default")]] FileError : public Error {
 public:
  using Error::Error;
};

}  // namespace ferry
