#include "optim/soundness.hpp"

#include "ferry/elementwise.hpp"
#include "ferry/optimiser.hpp"

namespace ferry {

Soundness soundness_of(const detail::Fields& model, const detail::Field& field) {
  if (field.param != nullptr) return Soundness::finite;
  if (field.state == nullptr) return Soundness::anything;
  const bool is_optimisers = field.module >= 0 && model.modules()[field.module].is<Optimiser>();
  const bool is_statistic = field.path.substr(field.path.rfind('.') + 1).starts_with("running_");
  return is_optimisers || is_statistic ? Soundness::finite : Soundness::no_nan;
}

Tensor is_unsound(const Tensor& values, Soundness soundness) {
  static const Pointwise is_not_finite([](const Tensor& x) { return !isfinite(x); });
  if (soundness == Soundness::anything || !is_floating(values.dtype())) {
    return zeros_like(values).to(DType::boolean);
  }
  return soundness == Soundness::finite ? is_not_finite(values) : isnan(values);
}

}  // namespace ferry
