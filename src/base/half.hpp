#pragma once

// How the host reads and writes each dtype's elements. Halves are held as bits. Their conversions
// round to the nearest, ties to even, and are free of branches so that loops over them vectorise.

#include <bit>
#include <cstdint>

#include "ferry/dtype.hpp"
#include "ferry/error.hpp"

namespace ferry::core {

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded;
}

inline float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : normal) | (bits & 0x8000U) << 16);
}

inline uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  // Adding 0.5 leaves a unit in the last place of 2^-24, the spacing of f16's subnormals.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const uint32_t too_large = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  const uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
  return (magnitude >= (143U << 23) ? too_large : finite) | ((bits >> 16) & 0x8000);
}

/// A format: elements are held in memory as `Stored`, and computed with as `Value`.
template <class StoredType, class ValueType>
struct PlainFormat {
  using Stored = StoredType;
  using Value = ValueType;
  [[gnu::always_inline]] static Value read(Stored stored) { return stored; }
  [[gnu::always_inline]] static Stored write(Value value) { return static_cast<Stored>(value); }
};

template <DType dtype, auto widen, auto narrow>
struct HalfFormat {
  using Stored = decltype(narrow(0.0F));
  using Value = float;
  static_assert(is_floating(dtype) && sizeof(Stored) == size_of(dtype));
  [[gnu::always_inline]] static Value read(Stored stored) { return widen(stored); }
  [[gnu::always_inline]] static Stored write(Value value) { return narrow(value); }
};

/// Calls `choose` with the dtype's format.
template <class Choose>
auto with_format(DType dtype, const Choose& choose) {
  switch (dtype) {
    case DType::f64: return choose(PlainFormat<double, double>{});
    case DType::f32: return choose(PlainFormat<float, float>{});
    case DType::f16: return choose(HalfFormat<DType::f16, f16_to_float, float_to_f16>{});
    case DType::bf16: return choose(HalfFormat<DType::bf16, bf16_to_float, float_to_bf16>{});
    case DType::i64: return choose(PlainFormat<int64_t, int64_t>{});
    case DType::i32: return choose(PlainFormat<int32_t, int32_t>{});
    case DType::i16: return choose(PlainFormat<int16_t, int32_t>{});
    case DType::i8: return choose(PlainFormat<int8_t, int32_t>{});
    case DType::u8:
    case DType::boolean: return choose(PlainFormat<uint8_t, int32_t>{});
  }
  throw Error("Expected a dtype, found the number " + std::to_string(static_cast<int>(dtype)) +
              ".");
}

/// The same for a floating dtype. `choose` is compiled for no other.
template <class Choose>
auto with_float_format(DType dtype, const Choose& choose) {
  using Result = decltype(choose(PlainFormat<float, float>{}));
  return with_format(dtype, [&]<class Format>(Format format) -> Result {
    if constexpr (std::is_floating_point_v<typename Format::Value>) {
      return choose(format);
    } else {
      throw Error("Expected a floating dtype, found " + to_string(dtype) + ".");
    }
  });
}

}  // namespace ferry::core
