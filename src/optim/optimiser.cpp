#include "ferry/optimiser.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include <unordered_set>

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "base/lists.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "nn/local_name.hpp"
#include "nn/precision.hpp"
#include "optim/optimiser_data.hpp"
#include "tensor/data.hpp"

namespace ferry {
namespace {

using detail::Field;
using detail::Fields;
using detail::Stage;

/// Fills the roster, and returns the parameters in its order.
void note_former_params(const Fields& model, Roster& roster) {
  std::unordered_set<const void*> seen;
  std::unordered_map<std::string, size_t> positions;
  for (const Field& field : model.list()) {
    if (!(field.former ? field.former->is_param : field.param != nullptr)) continue;
    const TensorCell& cell =
        field.param != nullptr ? static_cast<TensorCell&>(*field.param) : *field.state;
    if (!seen.insert(Internals::data(cell).get()).second) continue;
    const std::string& path = field.former ? field.former->path : field.path;
    const auto [place, is_new] = positions.emplace(path, positions.size());
    if (is_new) roster.former_paths.push_back(path);
    if (field.param != nullptr)
      roster.params[roster.by_first_path.at(field.path)].former = place->second;
  }
}

std::vector<Param> enrol(const Fields& model, Roster& roster) {
  std::vector<Param> params;
  std::unordered_map<const void*, size_t> positions;
  for (const Field& field : model.list()) {
    if (field.param == nullptr) continue;
    const Param& param = *field.param;
    const auto [place, is_new] = positions.emplace(Internals::data(param).get(), params.size());
    if (!is_new) {
      roster.params[place->second].paths.push_back(field.path);
      continue;
    }
    if (!params.empty() && param.device() != params[0].device()) {
      throw DeviceError(fmt::format(
          "setup: {} is on {} but {} is on {}. Move the model to one device, or set up an "
          "optimiser for each.",
          describe_param(roster.params[0].paths[0]), params[0].device().name(),
          describe_param(field.path), param.device().name()));
    }
    if (param.dtype() == DType::f64) roster.precision = DType::f64;
    roster.by_first_path.emplace(field.path, params.size());
    roster.params.push_back({{field.path}, param.shape(), Internals::data(param)});
    params.push_back(param);
  }
  if (params.empty()) {
    throw Error(
        "setup: the model has no parameters. A layer of your own names its parts with "
        "FERRY_LAYER.");
  }
  return params;
}

StageState first_state(const Stage& stage, const std::vector<Param>& params, DType precision) {
  const Device device = params[0].device();
  StageState state;
  if (const std::optional<double> eta = stage.eta()) {
    state.eta = State(full({params.size()}, checked_rate("setup", *eta), precision).to(device));
  }
  state.count = State(zeros({params.size()}, DType::i64).to(device));
  for (const Param& param : params) {
    std::vector<State>& cells = state.of_param.emplace_back();
    for (const Tensor& value : stage.init(widened(param))) cells.emplace_back(value.to(device));
  }
  return state;
}

bool is_under(const std::string& path, const std::string& prefix) {
  return prefix.empty() || path == prefix || path.starts_with(prefix + ".");
}

}  // namespace

double checked_rate(const char* caller, double eta) {
  if (std::isfinite(eta) && eta >= 0) return eta;
  throw Error(fmt::format("{}: expected a learning rate of 0 or more, found {}.", caller, eta));
}

std::string describe_param(const std::string& path) {
  return path.empty() ? "the parameter" : "parameter " + path;
}

Rule::Rule(const Stage* owned) : stages_{std::shared_ptr<const Stage>(owned)} {}

Rule::Rule(const std::vector<Rule>& rules) {
  if (rules.empty()) throw Error("OptimiserChain: expected at least one rule.");
  for (const Rule& rule : rules) core::extend(stages_, rule.stages_);
}

ModelPart::ModelPart(const Fields& fields) : params_(std::in_place) {
  for (const Field& field : fields.list()) {
    if (field.param != nullptr) params_->push_back(*field.param);
  }
}

Optimiser OptimiserData::make(const Rule& rule, const Fields& model, const SetupOptions& options) {
  if (options.mixed_precision != DType::f32 && options.mixed_precision != DType::f16 &&
      options.mixed_precision != DType::bf16) {
    throw Error(fmt::format("setup: expected a mixed_precision of bf16, f16 or f32, found {}.",
                            options.mixed_precision));
  }
  const auto roster = std::make_shared<Roster>();
  roster->options = options;
  const std::vector<Param> params = enrol(model, *roster);
  note_former_params(model, *roster);

  auto data = std::make_unique<OptimiserData>();
  data->roster = roster;
  data->settings = Settings(Treatments(params.size(), {rule.stages_}));
  for (const auto& stage : rule.stages_) {
    data->stages.push_back(first_state(*stage, params, roster->precision));
  }
  for (const Param& param : params) {
    data->masters.push_back(core::is_half(param.dtype()) ? State(widened(param)) : State());
  }
  if (options.schedule) {
    data->stage_with_rate("setup with a schedule");
    data->updates = State(zeros({}, DType::i64).to(data->device()));
  }
  if (options.mixed_precision == DType::f16) data->loss_scale = LossScale::on(data->device());
  return Optimiser(std::move(data));
}

std::string OptimiserData::rule_names() const {
  const std::shared_ptr<const Treatments> present = treatments();
  std::vector<std::string> names;
  for (const auto& stage : present->front().stages) names.push_back(local_name(stage->type()));
  return fmt::format("{}", fmt::join(names, ", "));
}

size_t OptimiserData::stage_with_rate(const char* caller) const {
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    if (stages[stage].eta.has_value()) return stage;
  }
  throw Error(fmt::format(
      "{}: the optimiser's rule has no learning rate. Chain it with Descent to give it one.",
      caller));
}

Tensor OptimiserData::rates(size_t stage) const {
  const State& eta = stages[stage].eta;
  if (!eta.has_value()) return {};
  if (!updates.has_value()) return eta;
  Tensor clock = updates.value().to(eta.dtype());
  const Treatment treatment = treatments()->front();
  for (size_t earlier = 0; earlier < stage; ++earlier) {
    const int64_t period = treatment.stages[earlier]->period();
    // The half keeps an inexact division off the whole numbers.
    if (period > 1) clock = floor((clock + 0.5) / period);
  }
  return eta * roster->options.schedule(clock);
}

std::vector<size_t> OptimiserData::find(const char* caller, const ModelPart& part) const {
  std::set<std::shared_ptr<detail::CellData>> cells;
  if (part.params_) {
    for (const Param& param : *part.params_) cells.insert(Internals::data(param));
  }
  const auto is_named = [&](const std::string& path) { return is_under(path, part.path_); };
  std::vector<size_t> positions;
  for (size_t position = 0; position < roster->params.size(); ++position) {
    const Roster::Entry& entry = roster->params[position];
    if (part.params_ ? cells.contains(entry.cell.lock())
                     : std::ranges::any_of(entry.paths, is_named)) {
      positions.push_back(position);
    }
  }
  if (!positions.empty()) return positions;
  const std::string& example = roster->params[0].paths[0];
  if (!part.params_) {
    throw Error(fmt::format("{}: no parameter lies under '{}'. The first one's path is '{}'.",
                            caller, part.path_, example));
  }
  throw Error(fmt::format(
      "{}: this part has none of the parameters that setup was given. A moved, cast or cloned "
      "model has new ones: name the part by its path instead, as in \"{}\".",
      caller, example));
}

Optimiser::Optimiser(std::unique_ptr<OptimiserData> data) : data_(std::move(data)) {}

Optimiser::Optimiser(const Optimiser& other)
    : data_(std::make_unique<OptimiserData>(*other.data_)) {}

Optimiser& Optimiser::operator=(const Optimiser& other) {
  if (this != &other) *data_ = *other.data_;
  return *this;
}

Optimiser::~Optimiser() = default;

double Optimiser::eta(const ModelPart& part) const {
  const Tensor rates = data_->rates(data_->stage_with_rate("eta"));
  return select(rates, 0, data_->find("eta", part)[0]).item<double>();
}

double Optimiser::loss_scale() const {
  const State& factor = data_->loss_scale.factor;
  return factor.has_value() ? factor.value().item<double>() : 1;
}

int64_t Optimiser::skipped_updates() const {
  return data_->unsaved().skipped_updates.value().item<int64_t>();
}

void Optimiser::ferry_fields(Fields& fields, const std::string& path) {
  data_->settings.prepare_to_move(data_->owner());
  const std::vector<Roster::Entry>& params = data_->roster->params;
  const auto for_param = [&](const std::string& parent, const std::string& name, size_t position) {
    const std::string& param = params[position].paths[0];
    return Fields::child_path(parent, param.empty() ? name : name + "." + param);
  };
  for (size_t index = 0; index < data_->stages.size(); ++index) {
    StageState& stage = data_->stages[index];
    const std::string parent =
        data_->stages.size() == 1 ? path : Fields::child_path(path, std::to_string(index));
    fields.add(Fields::child_path(parent, "eta"), stage.eta);
    fields.add(Fields::child_path(parent, "count"), stage.count);
    for (size_t i = 0; i < params.size(); ++i) {
      fields.add(for_param(parent, "state", i), stage.of_param[i]);
    }
  }
  for (size_t i = 0; i < params.size(); ++i) {
    fields.add(for_param(path, "master", i), data_->masters[i]);
  }
  fields.add(Fields::child_path(path, "updates"), data_->updates);
  data_->loss_scale.ferry_fields(fields, Fields::child_path(path, "loss_scale"));
}

Optimiser detail::setup(const Rule& rule, const Fields& model, const SetupOptions& options) {
  return OptimiserData::make(rule, model, options);
}

}  // namespace ferry
