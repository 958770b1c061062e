#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// The type of a tensor's elements.
enum class DType : uint8_t { f64, f32, f16, bf16, i64, i32, i16, i8, u8, boolean };

namespace detail {

enum class DTypeKind : uint8_t { floating, signed_integer, unsigned_integer, boolean };

struct DTypeBasics {
  const char* name;
  int size;
  DTypeKind kind;
};

/// In the order of DType.
[[gnu::visibility("hidden")]] inline constexpr DTypeBasics dtype_basics[] = {
    {"f64", 8, DTypeKind::floating},        {"f32", 4, DTypeKind::floating},
    {"f16", 2, DTypeKind::floating},        {"bf16", 2, DTypeKind::floating},
    {"i64", 8, DTypeKind::signed_integer},  {"i32", 4, DTypeKind::signed_integer},
    {"i16", 2, DTypeKind::signed_integer},  {"i8", 1, DTypeKind::signed_integer},
    {"u8", 1, DTypeKind::unsigned_integer}, {"boolean", 1, DTypeKind::boolean},
};

constexpr const DTypeBasics& basics_of(DType dtype) {
  return dtype_basics[static_cast<int>(dtype)];
}

}  // namespace detail

/// The bytes that one element takes.
constexpr int size_of(DType dtype) { return detail::basics_of(dtype).size; }

constexpr bool is_floating(DType dtype) {
  return detail::basics_of(dtype).kind == detail::DTypeKind::floating;
}

inline std::string to_string(DType dtype) { return detail::basics_of(dtype).name; }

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
FERRY_EXPORT_END
