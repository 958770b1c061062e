#include "io/arrays/stored_array.hpp"

#include <algorithm>

#include "backends/cpu/cpu.hpp"
#include "base/format.hpp"
#include "io/borrowing.hpp"
#include "io/prefetch.hpp"
#include "io/text.hpp"
#include "tensor/data.hpp"
#include "tensor/host.hpp"

namespace ferry {
namespace {

/// Converts one element in the machine's byte order. False if it does not fit.
using Convert = bool (*)(const char* from, std::byte* to);

template <class From, class To>
bool convert(const char* from, std::byte* to) {
  From value;
  std::memcpy(&value, from, sizeof value);
  const auto result = static_cast<To>(value);
  std::memcpy(to, &result, sizeof result);
  if constexpr (std::is_same_v<From, uint64_t>) return result >= 0;
  return true;
}

struct NumberType {
  char kind;
  int64_t bytes;
  DType dtype;
  Convert convert = nullptr;  ///< Null if the bytes are the dtype's own.
};

/// A dtype's first row is what it is written as.
constexpr NumberType number_types[] = {
    {'f', 8, DType::f64},
    {'f', 4, DType::f32},
    {'f', 2, DType::f16},
    {'i', 8, DType::i64},
    {'i', 4, DType::i32},
    {'i', 2, DType::i16},
    {'i', 1, DType::i8},
    {'u', 1, DType::u8},
    // A boolean byte in a file may hold more than 0 or 1.
    {'b', 1, DType::boolean, convert<uint8_t, bool>},
    {'u', 2, DType::i32, convert<uint16_t, int32_t>},
    {'u', 4, DType::i64, convert<uint32_t, int64_t>},
    {'u', 8, DType::i64, convert<uint64_t, int64_t>},
    // A file does not say which long double it holds. NumPy, too, takes it for the machine's.
    {'f', sizeof(long double), DType::f64, convert<long double, double>},
};

const NumberType* number_type(const ElementType& type) {
  const auto* found = std::ranges::find_if(number_types, [&](const NumberType& number) {
    return number.kind == type.kind && number.bytes == type.bytes;
  });
  return found == std::end(number_types) ? nullptr : found;
}

bool needs_converting(const ElementType& type) {
  return number_type(type)->convert != nullptr || (type.is_big_endian && type.bytes > 1);
}

/// Reads `count` elements, `stride` apart from element `first` on, into consecutive ones.
void read_elements(const StoredArray& array, int64_t first, int64_t count, int64_t stride,
                   std::byte* to) {
  const NumberType& number = *number_type(array.type);
  const char* from = array.bytes.view.data() + first * number.bytes;
  if (stride == 1 && !needs_converting(array.type)) {
    if (count > 0) std::memcpy(to, from, count * number.bytes);
    return;
  }
  for (int64_t i = 0; i < count; ++i, to += size_of(number.dtype)) {
    char element[sizeof(long double)];
    std::memcpy(element, from + i * stride * number.bytes, number.bytes);
    if (array.type.is_big_endian) std::reverse(element, element + number.bytes);
    if (number.convert == nullptr) {
      std::memcpy(to, element, number.bytes);
    } else if (!number.convert(element, to)) {
      array.bytes.check();
      throw FileError(fmt::format("{}, element {}: its value is too large for {}.", array.source,
                                  first + i * stride, number.dtype));
    }
  }
}

/// `x` has the memory of a row-major tensor, whose axes from `first` on are in truth column-major.
Tensor as_column_major(const Tensor& x, int first) {
  detail::TensorData data = Internals::data(x);
  int64_t stride = 1;
  for (int axis = first; axis < x.rank(); ++axis) {
    if (x.size(axis) > 1) data.operand.layout.strides[axis] = stride;
    stride *= x.size(axis);
  }
  return x.elements() == 0 ? x : Internals::make_tensor(std::move(data));
}

}  // namespace

bool ElementType::is_supported() const {
  return is_text() ? bytes > 0 : number_type(*this) != nullptr;
}

ElementType ElementType::of(DType dtype) {
  const auto* number = std::ranges::find(number_types, dtype, &NumberType::dtype);
  if (number == std::end(number_types)) {
    throw FileError(fmt::format("NumPy has no type for {}. Convert the tensor first.", dtype));
  }
  return {number->kind, number->bytes};
}

StoredArray StoredArray::of(const std::string& source, const Tensor& tensor) {
  const DType dtype = tensor.dtype() == DType::bf16 ? DType::f32 : tensor.dtype();
  const HostBytes host(tensor.to(dtype));
  const std::string_view view(reinterpret_cast<const char*>(host.bytes().data()),
                              host.bytes().size());
  const auto owner = std::make_shared<Tensor>(host.owner());
  return {source, ElementType::of(dtype), tensor.shape(), false, {view, owner}};
}

DType StoredArray::dtype() const {
  if (type.is_text()) throw FileError(source + " holds text: expected numbers.");
  return number_type(type)->dtype;
}

Tensor StoredArray::tensor() const {
  const int width = size_of(dtype());
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.view.data()) % width == 0;
  Tensor result;
  if (is_aligned && !needs_converting(type) && shape.elements() > 0) {
    result = tensor_over(bytes, dtype(), shape);
  } else {
    check_memory(source, shape.elements() * width);
    result = host_tensor(dtype(), shape, [&](std::span<std::byte> to) {
      read_elements(*this, 0, shape.elements(), 1, to.data());
    });
    bytes.check();
  }
  return is_column_major ? as_column_major(result, 0) : result;
}

Tensor StoredArray::rows(const std::vector<int64_t>& indices) const {
  Shape result_shape = shape;
  result_shape[0] = 1;
  const int64_t length = result_shape.elements(), row_bytes = length * size_of(dtype());
  result_shape[0] = std::ssize(indices);
  const Tensor result = host_tensor(dtype(), result_shape, [&](std::span<std::byte> to) {
    for (size_t i = 0; i < indices.size(); ++i) {
      if (i + 1 < indices.size() && !is_column_major) {
        const int64_t stored_bytes = length * type.bytes;
        prefetch_start(std::as_bytes(std::span(bytes.view))
                           .subspan(indices[i + 1] * stored_bytes, stored_bytes));
      }
      read_elements(*this, is_column_major ? indices[i] : indices[i] * length, length,
                    is_column_major ? shape[0] : 1, to.data() + i * row_bytes);
    }
  });
  bytes.check();
  return is_column_major ? as_column_major(result, 1) : result;
}

std::vector<std::string> StoredArray::texts() const {
  const char* wide = type.is_big_endian ? "UTF-32BE" : "UTF-32LE";
  std::vector<std::string> result;
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const std::string_view element = bytes.view.substr(i * type.bytes, type.bytes);
    std::string text;
    if (!to_utf8(element, type.kind == 'U' ? wide : "UTF-8", text)) {
      throw FileError(fmt::format("{}, element {}: it is not Unicode text.", source, i));
    }
    text.erase(text.find_last_not_of('\0') + 1);
    result.push_back(std::move(text));
  }
  bytes.check();
  return result;
}

}  // namespace ferry
