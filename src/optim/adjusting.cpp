// Changing the settings of an optimiser that has been set up.

#include <cmath>
#include <utility>

#include "ferry/elementwise.hpp"
#include "optim/checks.hpp"
#include "optim/optimiser_data.hpp"

namespace ferry {
namespace {

using detail::Stage;

void set_rates(const State& rates, const std::vector<size_t>& positions,
               const TensorOrNumber& eta) {
  std::vector<bool> is_chosen(rates.size(0));
  for (const size_t position : positions) is_chosen[position] = true;
  rates.set(where(Tensor(is_chosen, rates.shape()).to(rates.device()), eta, rates));
}

void set_frozen(const char* caller, const Optimiser& optimiser, const ModelPart& part,
                bool is_frozen) {
  const OptimiserData& data = OptimiserData::of(optimiser);
  Treatments treatments = *data.treatments();
  bool changes = false;
  for (const size_t position : data.find(caller, part)) {
    changes |= std::exchange(treatments[position].is_frozen, is_frozen) != is_frozen;
  }
  if (changes) data.settings.write(data.owner(), std::move(treatments));
}

}  // namespace

void freeze(const Optimiser& optimiser, const ModelPart& part) {
  set_frozen("freeze", optimiser, part, true);
}

void thaw(const Optimiser& optimiser, const ModelPart& part) {
  set_frozen("thaw", optimiser, part, false);
}

void scale_eta(const Optimiser& optimiser, double factor) { scale_eta(optimiser, {}, factor); }

void scale_eta(const Optimiser& optimiser, const ModelPart& part, double factor) {
  require_setting(std::isfinite(factor) && factor >= 0, "scale_eta", "a factor of 0 or more",
                  factor);
  const OptimiserData& data = OptimiserData::of(optimiser);
  // The rates of a chain multiply, so the later ones are left alone.
  const State& rates = data.stages[data.stage_with_rate("scale_eta")].eta;
  set_rates(rates, data.find("scale_eta", part), rates * factor);
}

void adjust(const Optimiser& optimiser, double eta) { adjust(optimiser, {}, eta); }

void adjust(const Optimiser& optimiser, const ModelPart& part, double eta) {
  const OptimiserData& data = OptimiserData::of(optimiser);
  data.stage_with_rate("adjust");
  const std::vector<size_t> positions = data.find("adjust", part);
  for (const StageState& stage : data.stages) {
    if (stage.eta.has_value()) set_rates(stage.eta, positions, checked_rate("adjust", eta));
  }
}

void adjust(const Optimiser& optimiser, const Rule& rule) { adjust(optimiser, {}, rule); }

void adjust(const Optimiser& optimiser, const ModelPart& part, const Rule& rule) {
  const OptimiserData& data = OptimiserData::of(optimiser);
  const std::vector<size_t> positions = data.find("adjust", part);
  Treatments treatments = *data.treatments();
  std::vector<std::pair<size_t, double>> new_rates;
  for (const auto& replacement : OptimiserData::stages_of(rule)) {
    const Stage& wanted = *replacement;
    const size_t kept = wanted.init(zeros(data.roster->params[positions[0]].shape)).size();
    bool is_found = false;
    for (size_t stage = 0; stage < data.stages.size(); ++stage) {
      const Stage& present = *treatments[0].stages[stage];
      if (present.type() != wanted.type()) continue;
      if (kept != data.stages[stage].of_param[positions[0]].size() ||
          wanted.period() != present.period()) {
        throw Error("adjust: these settings need another state than the rule has. Call setup.");
      }
      is_found = true;
      for (const size_t position : positions) treatments[position].stages[stage] = replacement;
      if (wanted.eta()) new_rates.emplace_back(stage, checked_rate("adjust", *wanted.eta()));
    }
    if (!is_found) {
      throw Error("adjust: the optimiser has no rule of this type. To change rules, call setup.");
    }
  }
  for (const auto& [stage, eta] : new_rates) set_rates(data.stages[stage].eta, positions, eta);
  data.settings.write(data.owner(), std::move(treatments));
}

}  // namespace ferry
