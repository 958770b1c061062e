#pragma once

#include "ferry/dtype.hpp"
#include "ferry/export.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

/// For as long as it lives, this thread's `matmul`, `conv` and `conv_transpose` cast f32 factors to
/// the given dtype, unless it is an outer product. `DType::f32` turns that off again for an inner
/// scope.
class Autocast {
 public:
  explicit Autocast(DType dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

  /// f32 outside any.
  static DType current();

 private:
  DType outer_;
};

}  // namespace ferry
FERRY_EXPORT_END
