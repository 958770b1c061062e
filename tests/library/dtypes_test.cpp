// The table of dtypes, and what follows from it, against hand-worked values.

#include "base/dtypes.hpp"

#include <gtest/gtest.h>

#include "tensor/ops/promotion.hpp"

namespace ferry::core {
namespace {

using enum DType;

TEST(DTypes, FloatsHaveTheirLimits) {
  const struct {
    DType dtype;
    double epsilon;
    int least_exponent;
    double third;
  } cases[] = {
      {f64, 0x1p-52, -1022, 0x1.5555555555555p-2},
      {f32, 0x1p-23, -126, 0x1.555556p-2},
      {f16, 0x1p-10, -14, 0x1.554p-2},
      {bf16, 0x1p-7, -126, 0x1.56p-2},
  };
  for (const auto& row : cases) {
    SCOPED_TRACE(to_string(row.dtype));
    EXPECT_EQ(epsilon_of(row.dtype), row.epsilon);
    EXPECT_EQ(least_exponent(row.dtype), row.least_exponent);
    EXPECT_EQ(rounded_to(row.dtype, 1.0 / 3), row.third);
  }
  EXPECT_THROW(rounded_to(i16, 1), Error);
}

TEST(DTypes, EachFloatsRowAgreesWithItsConversions) {
  for (const DTypeRow& row : dtype_rows) {
    if (!is_floating(row.dtype)) continue;
    SCOPED_TRACE(to_string(row.dtype));
    const double epsilon = epsilon_of(row.dtype);
    EXPECT_EQ(1 + row.exponent_bits + row.mantissa_bits, 8 * size_of(row.dtype));
    EXPECT_EQ(rounded_to(row.dtype, 1 + epsilon), 1 + epsilon);
    EXPECT_EQ(rounded_to(row.dtype, 1 + epsilon / 2), 1);
  }
}

TEST(DTypes, IntegersHaveTheirRanges) {
  const struct {
    DType dtype;
    int64_t lowest, highest;
  } cases[] = {
      {i64, INT64_MIN, INT64_MAX},
      {i32, INT32_MIN, INT32_MAX},
      {i16, -32768, 32767},
      {i8, -128, 127},
      {u8, 0, 255},
      {boolean, 0, 1},
  };
  for (const auto& row : cases) {
    SCOPED_TRACE(to_string(row.dtype));
    EXPECT_EQ(range_of(row.dtype).lowest, row.lowest);
    EXPECT_EQ(range_of(row.dtype).highest, row.highest);
  }
}

TEST(DTypes, PromoteToTheNarrowestThatCoversBoth) {
  const DType cases[][3] = {{f64, f32, f64},   {f32, bf16, f32}, {f16, bf16, f32},
                            {f16, i64, f16},   {i32, u8, i32},   {i8, u8, i16},
                            {i8, boolean, i8}, {u8, boolean, u8}};
  for (const auto& [a, b, expected] : cases) {
    EXPECT_EQ(promoted(a, b), expected);
    EXPECT_EQ(promoted(b, a), expected);
  }
}

}  // namespace
}  // namespace ferry::core
