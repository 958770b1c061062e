#pragma once

#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <type_traits>
#include <vector>

#include "ferry/device.hpp"
#include "ferry/dtype.hpp"
#include "ferry/export.hpp"
#include "ferry/shape.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// An array of any dtype on any device. Its value never changes, so copies are cheap and safe to
/// pass between threads. Axes are batch, channels, space; negative axes count from the end.
class Tensor {
 public:
  /// Holds nothing, until it is assigned to.
  Tensor() = default;

  /// On the CPU, from values in row-major order. The dtype is that of `T`.
  template <class T>
  Tensor(const std::vector<T>& values, const Shape& shape) {
    if constexpr (std::is_same_v<T, bool>) {
      *this = Tensor(std::vector<uint8_t>(values.begin(), values.end()), shape).to(DType::boolean);
    } else {
      *this = Tensor(values.data(), values.size(), dtype_of<T>(), shape);
    }
  }
  template <class T>
  Tensor(std::initializer_list<T> values, const Shape& shape)
      : Tensor(values.begin(), values.size(), dtype_of<T>(), shape) {}

  /// Does it hold a value?
  bool has_value() const { return data_ != nullptr; }

  const Shape& shape() const;
  int rank() const { return shape().rank(); }
  int64_t size(int axis) const;
  int64_t elements() const { return shape().elements(); }
  DType dtype() const;
  Device device() const;

  /// The only element, converted to `T`. Waits for the device.
  template <class T>
  T item() const {
    T value{};
    read(&value, 1, dtype_of<T>());
    return value;
  }

  /// The elements in row-major order, converted to `T`. Waits for the device.
  template <class T>
  std::vector<T> to_vector() const {
    require_room(dtype_of<T>());
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(elements());
    read(values.data(), elements(), dtype_of<T>());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  [[nodiscard]] Tensor to(const Device& device) const;
  [[nodiscard]] Tensor to(DType dtype) const;
  [[nodiscard]] Tensor to(const Device& device, DType dtype) const;

 private:
  friend detail::Internals;
  Tensor(const void* values, size_t count, DType dtype, const Shape& shape);
  /// Throws OutOfMemoryError unless the host has room for the elements as that dtype.
  void require_room(DType dtype) const;
  void read(void* values, int64_t count, DType dtype) const;

  std::shared_ptr<const detail::TensorData> data_;
};

/// The dtype, shape and device, then the values as NumPy prints them; of a large tensor, the
/// corners.
std::string to_string(const Tensor& x);
std::ostream& operator<<(std::ostream& stream, const Tensor& x);

// These make tensors on the CPU, of f32 unless told otherwise.

Tensor zeros(const Shape& shape);
Tensor zeros(const Shape& shape, DType dtype);
Tensor ones(const Shape& shape);
Tensor ones(const Shape& shape, DType dtype);
Tensor full(const Shape& shape, double value);
Tensor full(const Shape& shape, double value, DType dtype);
/// 0, 1, ..., count - 1, as i64.
Tensor arange(int64_t count);

// These take their shape, dtype and device from another tensor.

Tensor zeros_like(const Tensor& like);
Tensor ones_like(const Tensor& like);
Tensor full_like(const Tensor& like, double value);

/// To the default device, with one warning if that is the CPU for want of a GPU.
/// Like `cuda`, it turns f64 into f32 on every machine.
[[nodiscard]] Tensor gpu(const Tensor& x);
/// To a CUDA device. Throws DeviceError, with the reason, if there is none.
[[nodiscard]] Tensor cuda(const Tensor& x);
[[nodiscard]] Tensor cpu(const Tensor& x);

}  // namespace ferry
FERRY_EXPORT_END
