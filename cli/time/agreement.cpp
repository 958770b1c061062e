#include "agreement.hpp"

#include <algorithm>
#include <cmath>

namespace ferry::cli {
namespace {

/// What one step left behind, on the host.
struct Outcome {
  std::vector<double> output;
  /// The optimiser's moments for each matrix and filter, which after a first step are the
  /// gradients, scaled. Vectors are left out: a bias before a norm has a gradient of zero, and so
  /// of pure rounding.
  std::vector<std::vector<double>> gradients = {};
};

Outcome outcome_of(const Workload& work, const Chain& model, const Device& device, DType dtype,
                   bool eager, bool allow_tf32, const Ranks& ranks) {
  set_allow_tf32(allow_tf32);
  seed(1);
  const Trial trial(work, model, device, dtype, eager ? Running::eager : Running::checked, ranks);
  Outcome outcome{cpu(trial.step()).to_vector<double>()};
  if (!trial.optimiser) return outcome;
  const detail::Fields fields(*trial.optimiser);
  for (const detail::Field& field : fields.list()) {
    if (field.state == nullptr || field.state->shape().rank() < 2) continue;
    outcome.gradients.push_back(cpu(field.state->value()).to_vector<double>());
  }
  return outcome;
}

double relative_error(const std::vector<double>& found, const std::vector<double>& wanted) {
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += (found[i] - wanted[i]) * (found[i] - wanted[i]);
    size += wanted[i] * wanted[i];
  }
  return std::isfinite(error) ? std::sqrt(error / std::max(size, 1e-300)) : INFINITY;
}

}  // namespace

Json agreement_of(const Workload& work, const Device& device, DType dtype, const Ranks& ranks) {
  const Chain model = work.model();
  // A layer that starts at zero would hide those before it.
  const detail::Fields fields(model);
  for (const detail::Field& field : fields.list()) {
    if (field.param != nullptr)
      field.param->set(*field.param + 0.002 * randn(field.param->shape()));
  }
  // With half of each relu cut off, a deep untrained network magnifies a rounding until its
  // gradients are noise. Most units are moved clear of the kink, so that a true fault stands out.
  for (const Module& module : modules(model)) {
    if (!module.is<BatchNorm>()) continue;
    const Param& bias = module.as<BatchNorm>().bias;
    bias.set(bias + 2.5);
  }
  const bool is_gpu = device != Device();
  const Outcome plain = outcome_of(work, model, device, DType::f32, true, false, ranks);
  const auto errors = [&](const Outcome& outcome) {
    Json result = {{"output", relative_error(outcome.output, plain.output)}};
    if (plain.gradients.empty()) return result;
    std::vector<double> each;
    each.reserve(plain.gradients.size());
    for (size_t i = 0; i < plain.gradients.size(); ++i)
      each.push_back(relative_error(outcome.gradients[i], plain.gradients[i]));
    std::sort(each.begin(), each.end());
    result["median_gradient"] = each[each.size() / 2];
    result["worst_gradient"] = each.back();
    return result;
  };
  Json result = {{"timed", errors(outcome_of(work, model, device, dtype, false, is_gpu, ranks))}};
  if (is_gpu) result["eager"] = errors(outcome_of(work, model, device, dtype, true, true, ranks));
  return result;
}

}  // namespace ferry::cli
