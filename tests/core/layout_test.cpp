#include "ir/layout.hpp"

#include <gtest/gtest.h>

namespace ferry::core {
namespace {

TEST(Shape, RefusesSizesThatOverflow) {
  const int64_t huge = int64_t{1} << 32;
  EXPECT_THROW(Shape({huge, huge}).elements(), ShapeError);
  EXPECT_THROW(Shape({2, -1}).elements(), ShapeError);
  EXPECT_EQ(Shape({3, 0, 5}).elements(), 0);
}

TEST(Layout, ReshapesOnlyWhatIsEvenlySpaced) {
  const Layout image = dense_layout({2, 3, 4, 5}, channels_last_order(4));
  EXPECT_EQ(image.strides, Shape({60, 1, 15, 3}));
  EXPECT_EQ(reshaped_layout(image, {2, 3, 20})->strides, Shape({60, 1, 3}));
  EXPECT_EQ(reshaped_layout(image, {2, 3, 2, 1, 10})->strides, Shape({60, 1, 30, 0, 3}));
  EXPECT_FALSE(reshaped_layout(image, {2, 60}).has_value());
}

TEST(Layout, KnowsWhatIsDense) {
  const Layout matrix = row_major_layout({3, 4});
  EXPECT_TRUE(is_dense(permuted_layout(matrix, {1, 0})));
  EXPECT_FALSE(is_dense(broadcast_layout(matrix, {2, 3, 4})));
  EXPECT_FALSE(is_dense({{3, 2}, {4, 2}}));
}

}  // namespace
}  // namespace ferry::core
