#pragma once

#include "tensor/data.hpp"

namespace ferry {

/// What decides the device's next random numbers. One value gives the same numbers on every device.
int64_t random_position(const Device& device);
void set_random_position(const Device& device, int64_t position);

/// The position from which `count` numbers are the caller's, and no other thread's.
int64_t take_random_numbers(const core::Backend& device, int64_t count);
/// The same as an i64 scalar on the device, which in a trace is new at each call.
Tensor first_random_position(core::Backend& device, int64_t count);
Tensor position_after(const Tensor& position, int64_t count);

/// Any i64, each as likely as another.
Tensor random_bits(core::Backend& device, const Shape& shape);

/// `rand_like`, but from a stretch of the stream that is this rank's own. The ranks of a job start
/// from one seed or one checkpoint, and would otherwise all drop the same units.
Tensor rand_for_dropout(const Tensor& like);
/// Likewise, but any i32.
Tensor bits_for_dropout(core::Backend& device, const Shape& shape);
/// Rank 0 draws what a lone process would.
void vary_dropout_by_rank(int rank);

}  // namespace ferry
