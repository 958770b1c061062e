#include "ferry/optimiser.hpp"

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/environment.hpp"
#include "base/format.hpp"
#include "ferry/elementwise.hpp"
#include "nn/precision.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

using detail::Field;
using detail::Fields;

/// The model's parameters, each tied one under its first path alone.
std::vector<Field> distinct_params(const Fields& model) {
  std::vector<Field> params;
  std::unordered_set<const void*> seen;
  for (const Field& field : model.list()) {
    if (field.param != nullptr && seen.insert(Internals::data(*field.param).get()).second) {
      params.push_back(field);
    }
  }
  return params;
}

std::string describe(const Field& field) {
  return field.path.empty() ? "the parameter" : "parameter " + field.path;
}

double checked_rate(const char* caller, double eta) {
  if (std::isfinite(eta) && eta >= 0) return eta;
  throw Error(fmt::format("{}: expected a learning rate of 0 or more, found {}.", caller, eta));
}

void warn_of_missing_gradients(const std::vector<const Field*>& params) {
  if (params.empty()) return;
  core::warn_once(fmt::format(
      "No gradient reached {}{}, so update leaves {} unchanged. Compute the loss inside "
      "with_gradient, from the model that you give to both; to freeze a part, leave it out of "
      "setup.",
      describe(*params[0]), params.size() > 1 ? fmt::format(" or {} more", params.size() - 1) : "",
      params.size() > 1 ? "them" : "it"));
}

}  // namespace

Optimiser::Optimiser(const Rule& rule, double eta, const Fields& model) : rule_(rule) {
  const std::vector<Field> params = distinct_params(model);
  if (params.empty()) {
    throw Error("setup: the model has no parameters. Name each layer's parts with FERRY_LAYER.");
  }
  const Device device = params[0].param->device();
  DType precision = DType::f32;
  for (const Field& field : params) {
    const Param& param = *field.param;
    if (param.device() != device) {
      throw DeviceError(fmt::format(
          "setup: {} is on {} but {} is on {}. Move the model to one device, or set up an "
          "optimiser for each.",
          describe(params[0]), device.name(), describe(field), param.device().name()));
    }
    if (param.dtype() == DType::f64) precision = DType::f64;
    Entry& entry = entries_.emplace_back(Entry{.path = field.path, .shape = param.shape()});
    for (const Tensor& value : rule.init(widened(param))) entry.state.emplace_back(value);
  }
  eta_ = State(full({}, checked_rate("setup", eta), precision).to(device));
  count_ = State(zeros({}, DType::i64).to(device));
}

double Optimiser::eta() const { return eta_.value().item<double>(); }

void Optimiser::ferry_fields(Fields& fields, const std::string& path) {
  fields.add(Fields::child_path(path, "eta"), eta_);
  fields.add(Fields::child_path(path, "count"), count_);
  for (Entry& entry : entries_) {
    const std::string name = entry.path.empty() ? "state" : "state." + entry.path;
    fields.add(Fields::child_path(path, name), entry.state);
  }
}

void Optimiser::apply(const Fields& model, const Gradients& gradients) const {
  std::unordered_map<std::string_view, const Entry*> by_path;
  for (const Entry& entry : entries_) by_path.emplace(entry.path, &entry);

  // Everything is checked before anything changes.
  const std::vector<Field> params = distinct_params(model);
  std::vector<const Field*> reached, unreached;
  for (const Field& field : params) {
    const auto found = by_path.find(field.path);
    if (found == by_path.end() || found->second->shape != field.param->shape()) {
      throw Error(fmt::format(
          "update: the optimiser has no state for {} of shape {}. Call setup with this model.",
          describe(field), field.param->shape()));
    }
    if (field.param->device() != eta_.device()) {
      throw DeviceError(fmt::format(
          "update: {} is on {} but the optimiser is on {}. Move both, or call setup after moving "
          "the model.",
          describe(field), field.param->device().name(), eta_.device().name()));
    }
    (gradients.contains(*field.param) ? reached : unreached).push_back(&field);
  }
  warn_of_missing_gradients(unreached);

  count_.set(count_ + 1);
  const RuleStep step = rule_.step(eta_, count_.value().to(eta_.dtype()));
  for (const Field* field : reached) {
    const Param& param = *field->param;
    const std::vector<State>& state = by_path.at(field->path)->state;
    const Tensor value = widened(param);
    RuleInputs inputs = {value, widened(gradients[param]), {state.begin(), state.end()}};
    param.set((value - step(inputs)).to(param.dtype()));
    for (size_t i = 0; i < state.size(); ++i) state[i].set(inputs.state.at(i).to(state[i].dtype()));
  }
}

void adjust(const Optimiser& optimiser, double eta) {
  optimiser.eta_.set(full_like(optimiser.eta_, checked_rate("adjust", eta)));
}

}  // namespace ferry
