#include "agreement.hpp"

#include <cmath>

namespace ferry::cli {
namespace {

/// What one step left behind, on the host.
struct Outcome {
  std::vector<double> output;
  /// The changes in the optimiser's moments, which after a first step are the gradients, scaled.
  std::vector<double> gradients;
};

std::vector<double> moments_of(const Trial& trial) {
  std::vector<double> all;
  if (!trial.optimiser) return all;
  const detail::Fields fields(*trial.optimiser);
  for (const detail::Field& field : fields.list()) {
    if (field.state == nullptr || !is_floating(field.state->dtype())) continue;
    const std::vector<float> values = cpu(field.state->value()).to_vector<float>();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

Outcome outcome_of(const Workload& work, const Chain& model, const Device& device, DType dtype,
                   bool eager, bool allow_tf32) {
  set_allow_tf32(allow_tf32);
  seed(1);
  const Trial trial(work, model, device, dtype, eager);
  const std::vector<double> before = moments_of(trial);
  Outcome outcome{cpu(trial.step()).to_vector<double>(), moments_of(trial)};
  for (size_t i = 0; i < before.size(); ++i) outcome.gradients[i] -= before[i];
  return outcome;
}

double relative_error(const std::vector<double>& found, const std::vector<double>& wanted) {
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += (found[i] - wanted[i]) * (found[i] - wanted[i]);
    size += wanted[i] * wanted[i];
  }
  return std::sqrt(error / size);
}

}  // namespace

Json agreement_of(const Workload& work, const Device& device, DType dtype) {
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
  const Outcome plain = outcome_of(work, model, device, DType::f32, true, false);
  const auto errors = [&](const Outcome& outcome) {
    Json result = {{"output", relative_error(outcome.output, plain.output)}};
    if (work.job != Job::inference)
      result["gradients"] = relative_error(outcome.gradients, plain.gradients);
    return result;
  };
  Json result = {{"timed", errors(outcome_of(work, model, device, dtype, false, is_gpu))}};
  if (is_gpu) result["eager"] = errors(outcome_of(work, model, device, dtype, true, true));
  return result;
}

}  // namespace ferry::cli
