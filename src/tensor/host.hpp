#pragma once

// Tensors and host memory, for the readers and writers of files.

#include <functional>
#include <span>

#include "ferry/tensor.hpp"

namespace ferry {

/// A tensor on the CPU whose row-major elements `fill` writes.
Tensor host_tensor(DType dtype, const Shape& shape,
                   const std::function<void(std::span<std::byte>)>& fill);

/// A tensor's elements in row-major order, on the host. They are copied only if they have to be.
class HostBytes {
 public:
  explicit HostBytes(const Tensor& tensor);
  HostBytes(const HostBytes&) = delete;
  HostBytes& operator=(const HostBytes&) = delete;
  /// Throws a FileError if the bytes are those of a mapped file that has changed.
  ~HostBytes() noexcept(false);

  std::span<const std::byte> bytes() const { return bytes_; }
  const Tensor& owner() const { return owner_; }

 private:
  Tensor owner_;
  std::span<const std::byte> bytes_;
};

}  // namespace ferry
