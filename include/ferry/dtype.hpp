#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "ferry/export.hpp"

namespace FERRY_EXPORT ferry {

/// The type of a tensor's elements.
enum class DType : uint8_t { f64, f32, f16, bf16, i64, i32, i16, i8, u8, boolean };

/// The bytes that one element takes.
constexpr int size_of(DType dtype) {
  constexpr int sizes[] = {8, 4, 2, 2, 8, 4, 2, 1, 1, 1};
  return sizes[static_cast<int>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype <= DType::bf16; }

inline std::string to_string(DType dtype) {
  constexpr const char* names[] = {"f64", "f32", "f16", "bf16", "i64",
                                   "i32", "i16", "i8",  "u8",   "boolean"};
  return names[static_cast<int>(dtype)];
}

/// The DType that holds a C++ type's values.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::f64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::u8;
  } else {
    static_assert(std::is_integral_v<T> && std::is_signed_v<T>,
                  "elements are double, float, a signed integer, uint8_t or bool");
    constexpr DType by_size[] = {DType::i8, DType::i16, DType::i32};
    return sizeof(T) == 8 ? DType::i64 : by_size[sizeof(T) / 2];
  }
}

}  // namespace ferry
