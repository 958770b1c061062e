#include "optim/loss_scale.hpp"

#include "ferry/elementwise.hpp"
#include "ferry/reductions.hpp"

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

Tensor LossScale::judge(const std::vector<Tensor>& gradients, const Tensor& wanted) const {
  // 0 times a finite number is 0, so unlike a plain sum this one cannot overflow by itself.
  Tensor probe = zeros_like(factor);
  for (const Tensor& gradient : gradients) probe += sum(0 * gradient);
  const Tensor fits = isfinite(probe);

  const Tensor streak = where(fits, good_updates + 1, 0);
  const Tensor grows = streak >= updates_before_growth;
  const Tensor next_streak = where(grows, 0, streak);
  const Tensor next_factor =
      clip(factor * where(fits, where(grows, 2.0, 1.0), 0.5), least_factor, greatest_factor);
  good_updates.set(wanted.has_value() ? where(wanted, next_streak, good_updates) : next_streak);
  factor.set(wanted.has_value() ? where(wanted, next_factor, factor) : next_factor);
  return wanted.has_value() ? wanted & fits : fits;
}

}  // namespace ferry
