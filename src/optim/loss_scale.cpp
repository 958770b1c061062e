#include "optim/loss_scale.hpp"

#include "ferry/elementwise.hpp"

namespace ferry {
namespace {

constexpr double first_factor = 0x1p16;
// From 0 or infinity the factor could never come back.
constexpr double least_factor = 0x1p-24, greatest_factor = 0x1p48;
constexpr int64_t updates_before_growth = 2000;

}  // namespace

LossScale LossScale::on(const Device& device) {
  return {State(full({}, first_factor).to(device)), State(zeros({}, DType::i64).to(device))};
}

Tensor LossScale::follow(const Tensor& was_taken, const Tensor& overflowed) const {
  const Tensor streak = where(was_taken, good_updates + 1, where(overflowed, 0, good_updates));
  const Tensor grows = streak >= updates_before_growth;
  Tensor shrinks = overflowed & (factor > least_factor);
  good_updates.set(where(grows, 0, streak));
  factor.set(
      minimum(where(shrinks, factor / 2, where(grows, factor * 2, factor)), greatest_factor));
  return shrinks;
}

}  // namespace ferry
