#pragma once

// What ferry knows of each dtype, beyond the name, size and kind in ferry/dtype.hpp. A new dtype
// needs a row there and here, and its conversions in base/half.hpp and in
// backends/gpu/codegen/elements.cpp. Vendors' libraries, tensor cores and file formats refuse a
// dtype that they do not list.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>

#include "ferry/dtype.hpp"

namespace ferry::core {

struct DTypeRow {
  DType dtype;
  /// Of a float, which is laid out as in IEEE 754. The mantissa's leading 1 is not counted.
  int exponent_bits, mantissa_bits;
  // What other formats call it, if they have it.
  std::optional<std::string_view> safetensors;
  std::optional<int> onnx;    ///< A TensorProto.DataType.
  std::optional<int> dlpack;  ///< A DLDataTypeCode.
};

// clang-format off
inline constexpr DTypeRow dtype_rows[] = {
    //               exponent  mantissa  safetensors  ONNX  DLPack
    {DType::f64,     11,       52,       "F64",       11,   2},
    {DType::f32,     8,        23,       "F32",       1,    2},
    {DType::f16,     5,        10,       "F16",       10,   2},
    {DType::bf16,    8,        7,        "BF16",      16,   4},
    {DType::i64,     0,        0,        "I64",       7,    0},
    {DType::i32,     0,        0,        "I32",       6,    0},
    {DType::i16,     0,        0,        "I16",       5,    0},
    {DType::i8,      0,        0,        "I8",        3,    0},
    {DType::u8,      0,        0,        "U8",        2,    1},
    {DType::boolean, 0,        0,        "BOOL",      9,    6},
};
// clang-format on

constexpr const DTypeRow& row_of(DType dtype) { return dtype_rows[static_cast<int>(dtype)]; }

static_assert(std::size(dtype_rows) == std::size(ferry::detail::dtype_basics) &&
                  std::ranges::all_of(dtype_rows,
                                      [](const DTypeRow& row) {
                                        return &row == &row_of(row.dtype);
                                      }),
              "each dtype needs a row, in the order of DType");

/// A float narrower than f32: it is computed in f32, and rounded when it is stored.
constexpr bool is_half(DType dtype) { return is_floating(dtype) && size_of(dtype) < 4; }

/// The halves that tensor cores multiply, and that GPUs convert two at a time.
constexpr bool is_f16_or_bf16(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::boolean ||
         ferry::detail::basics_of(dtype).kind == ferry::detail::DTypeKind::unsigned_integer;
}

/// The gap between 1 and the next float; 0 for the other dtypes, which do not round.
constexpr double epsilon_of(DType dtype) {
  return is_floating(dtype) ? 1 / static_cast<double>(int64_t{1} << row_of(dtype).mantissa_bits)
                            : 0;
}

/// The exponent of a float's smallest normal number.
constexpr int least_exponent(DType dtype) { return 2 - (1 << row_of(dtype).exponent_bits) / 2; }

struct IntegerRange {
  int64_t lowest, highest;
};

/// For a dtype that is not floating.
constexpr IntegerRange range_of(DType dtype) {
  if (dtype == DType::boolean) return {0, 1};
  const int64_t highest = INT64_MAX >> (64 - 8 * size_of(dtype));
  return is_unsigned(dtype) ? IntegerRange{0, 2 * highest + 1} : IntegerRange{~highest, highest};
}

}  // namespace ferry::core
