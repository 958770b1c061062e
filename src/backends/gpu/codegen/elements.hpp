#pragma once

// Elements of any dtype, between memory and the registers that they are computed in.

#include "backends/gpu/language/kernel.hpp"
#include "ferry/dtype.hpp"

namespace ferry::core::gpu {

/// A boolean element is an i32 that is 0 or 1.
Type type_for(DType dtype);

/// `count` neighbours, a power of two, from a position that is a multiple of it.
Values load_elements(const Region& region, Value position, DType dtype, int count, Value guard);
/// The two halves of that, so that many loads can be in flight in few registers.
Values load_words(const Region& region, Value position, DType dtype, int count, Value guard);
Values unpacked(const Values& words, DType dtype, int count);
void store_words(const Region& region, Value position, DType dtype, const Values& words,
                 Value guard);
void store_elements(const Region& region, Value position, DType dtype, const Values& values,
                    Value guard);

/// Elements of under four bytes as the i32 words that hold them in memory.
Values packed(const Values& values, DType dtype);

/// `ScalarOp::cast`.
Value cast(Value x, DType to);

}  // namespace ferry::core::gpu
