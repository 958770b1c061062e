#include "ferry/autocast.hpp"

#include "base/dtypes.hpp"
#include "base/format.hpp"

namespace ferry {
namespace {

thread_local DType innermost = DType::f32;

}  // namespace

Autocast::Autocast(DType dtype) : outer_(innermost) {
  if (dtype != DType::f32 && !core::is_f16_or_bf16(dtype)) {
    throw ShapeError(fmt::format("Autocast: expected f16, bf16 or f32, found {}.", dtype));
  }
  innermost = dtype;
}

Autocast::~Autocast() { innermost = outer_; }

DType Autocast::current() { return innermost; }

}  // namespace ferry
