// One step of an optimiser. Whether a step is skipped may be known only on the device, so every
// write is a choice between the new value and the old.

#include <unordered_set>
#include <utility>

#include "base/environment.hpp"
#include "base/format.hpp"
#include "ferry/autocast.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "nn/precision.hpp"
#include "nn/readable.hpp"
#include "optim/optimiser_data.hpp"

namespace ferry {
namespace {

using detail::Field;
using detail::Fields;
using detail::Stage;

/// A parameter that is not frozen.
struct Pupil {
  const Field* field;
  size_t position;   ///< In the roster.
  Tensor step = {};  ///< The gradient, as the stages so far have left it.
};

/// Each tied parameter comes once. Throws unless the optimiser was set up for such a model.
std::vector<Pupil> pupils_of(const char* caller, const OptimiserData& data, const Fields& model) {
  const std::shared_ptr<const Treatments> treatments = data.treatments();
  std::vector<Pupil> pupils;
  std::unordered_set<const void*> seen;
  for (const Field& field : model.list()) {
    if (field.param == nullptr || !seen.insert(Internals::data(*field.param).get()).second)
      continue;
    const auto found = data.roster->by_first_path.find(field.path);
    if (found == data.roster->by_first_path.end() ||
        data.roster->params[found->second].shape != field.param->shape()) {
      throw Error(fmt::format(
          "{}: the optimiser has no state for {} of shape {}. Call setup with this model.", caller,
          describe_param(field.path), field.param->shape()));
    }
    if (field.param->device() != data.device()) {
      throw DeviceError(fmt::format(
          "{}: {} is on {} but the optimiser is on {}. Move both, or call setup after moving the "
          "model.",
          caller, describe_param(field.path), field.param->device().name(), data.device().name()));
    }
    if (!(*treatments)[found->second].is_frozen) pupils.push_back({&field, found->second});
  }
  return pupils;
}

void drop_unreached(std::vector<Pupil>& pupils, const Gradients& gradients) {
  const Field* first = nullptr;
  const size_t count = std::erase_if(pupils, [&](const Pupil& pupil) {
    const bool is_unreached = !gradients.contains(*pupil.field->param);
    if (is_unreached && first == nullptr) first = pupil.field;
    return is_unreached;
  });
  if (first == nullptr) return;
  core::warn_once(fmt::format(
      "No gradient reached {}{}, so update leaves {} unchanged. Compute the loss inside "
      "with_gradient, from the model that you give to both; if it is meant, call freeze.",
      describe_param(first->path), count > 1 ? fmt::format(" or {} more", count - 1) : "",
      count > 1 ? "them" : "it"));
}

/// A master counts only while the parameter is its rounding, which loading a model undoes.
Tensor wide_value(const Param& param, const State& master) {
  if (!master.has_value()) return widened(param);
  return where(master.value().to(param.dtype()) == param, master, widened(param));
}

/// Which parameters an update reaches, as booleans on the device: 0-d, or one for each parameter.
class Gate {
 public:
  /// A tensor that holds nothing lets all through.
  explicit Gate(Tensor open) : open_(std::move(open)) {}

  void narrow(const Tensor& open) { open_ = open_.has_value() ? open_ & open : open; }

  /// For a cell that is 0-d or has an element for each parameter.
  void set_all(const TensorCell& cell, const Tensor& value) const { set(cell, value, open_); }
  void set_one(size_t position, const TensorCell& cell, const Tensor& value) const {
    set(cell, value, open_.has_value() && open_.rank() > 0 ? select(open_, 0, position) : open_);
  }

 private:
  static void set(const TensorCell& cell, const Tensor& value, const Tensor& open) {
    const Tensor rounded = value.to(cell.dtype());
    cell.set(open.has_value() ? where(open, rounded, cell) : rounded);
  }

  Tensor open_;
};

class Update {
 public:
  Update(const OptimiserData& data, std::vector<Pupil> pupils, const Tensor& wanted)
      : data_(data), treatments_(data.treatments()), pupils_(std::move(pupils)), gate_(wanted) {
    if (pupils_.size() == data.masters.size()) return;
    std::vector<int64_t> takes_part(data.masters.size());
    for (const Pupil& pupil : pupils_) takes_part[pupil.position] = 1;
    takes_part_ = Tensor(takes_part, {takes_part.size()}).to(data.device());
  }

  void run() {
    const Gate whole = gate_;
    for (size_t stage = 0; stage < data_.stages.size(); ++stage) run_stage(stage);
    if (data_.updates.has_value()) whole.set_all(data_.updates, data_.updates + 1);
  }

 private:
  /// What a rule works out once for all its parameters.
  struct Shared {
    std::vector<Tensor> factors;
    Tensor overall;
  };

  void run_stage(size_t index) {
    const StageState& state = data_.stages[index];
    const int64_t period = treatments_->front().stages[index]->period();
    const Tensor done = period > 0 ? where(state.count >= period, 0, state.count) : state.count;
    const Tensor next = done + (takes_part_.has_value() ? takes_part_ : TensorOrNumber(1));
    const Tensor counts = next.to(data_.roster->precision);
    const Tensor rates = data_.rates(index);
    const Gate gate = gate_;
    if (period > 1) gate_.narrow(next == period);

    std::unordered_map<const Stage*, Shared> shared = prepare(index, rates, counts);
    for (Pupil& pupil : pupils_) {
      const Stage& rule = rule_of(pupil, index);
      const std::vector<State>& cells = state.of_param[pupil.position];
      const auto own = [&](const Tensor& all) {
        return all.has_value() ? select(all, 0, pupil.position) : all;
      };
      RuleInputs in = {.param = wide_value(*pupil.field->param, data_.masters[pupil.position]),
                       .gradient = pupil.step,
                       .state = {cells.begin(), cells.end()},
                       .rate = own(rates),
                       .count = own(counts),
                       .overall = shared[&rule].overall};
      for (const Tensor& factor : shared[&rule].factors) in.factors.push_back(own(factor));
      pupil.step = rule.apply(in);
      for (size_t i = 0; i < cells.size(); ++i) {
        gate.set_one(pupil.position, cells[i], in.state.at(i));
      }
      if (index + 1 == data_.stages.size()) move(pupil, in.param);
    }
    gate.set_all(state.count, next);
  }

  const Stage& rule_of(const Pupil& pupil, size_t index) const {
    return *(*treatments_)[pupil.position].stages[index];
  }

  /// `adjust` may have given parts of the model rules of their own.
  std::unordered_map<const Stage*, Shared> prepare(size_t index, const Tensor& rates,
                                                   const Tensor& counts) const {
    std::vector<Tensor> gradients;
    gradients.reserve(pupils_.size());
    for (const Pupil& pupil : pupils_) gradients.push_back(pupil.step);
    std::unordered_map<const Stage*, Shared> shared;
    for (const Pupil& pupil : pupils_) {
      const Stage& rule = rule_of(pupil, index);
      if (shared.contains(&rule)) continue;
      shared[&rule] = {rule.factors(rates, counts), rule.overall(gradients)};
    }
    return shared;
  }

  void move(Pupil& pupil, const Tensor& value) const {
    const Tensor moved = value - std::exchange(pupil.step, {});
    const State& master = data_.masters[pupil.position];
    gate_.set_one(pupil.position, *pupil.field->param, moved);
    if (master.has_value()) gate_.set_one(pupil.position, master, moved);
  }

  const OptimiserData& data_;
  std::shared_ptr<const Treatments> treatments_;
  std::vector<Pupil> pupils_;
  Gate gate_;
  Tensor takes_part_;  ///< 1 or 0 for each parameter. Holds nothing if all do.
};

}  // namespace

void detail::update(const Optimiser& optimiser, const Fields& model, const Gradients& gradients,
                    const UpdateOptions& options, const Tensor& wanted) {
  const OptimiserData& data = OptimiserData::of(optimiser);
  std::vector<Pupil> pupils = pupils_of("update", data, model);
  drop_unreached(pupils, gradients);
  if (data.roster->options.mixed_precision != DType::f32 && !data.roster->was_consulted) {
    core::warn_once(
        "mixed_precision has no effect on with_gradient(f, model). Give it the optimiser as a "
        "third argument, or use train_step.");
  }

  Proposal proposal = {.wanted = wanted, .samples = options.samples};
  for (const Pupil& pupil : pupils) {
    proposal.params.push_back(*pupil.field->param);
    proposal.gradients.push_back(widened(gradients[*pupil.field->param]));
  }
  if (data.agree) data.agree(proposal);
  for (size_t i = 0; i < pupils.size(); ++i) pupils[i].step = proposal.gradients[i];
  Tensor goes_ahead = data.loss_scale.factor.has_value()
                          ? data.loss_scale.judge(proposal.gradients, proposal.wanted)
                          : proposal.wanted;
  if (goes_ahead.has_value() && is_readable(goes_ahead)) {
    if (!goes_ahead.item<bool>()) return;
    goes_ahead = {};
  }
  Update(data, std::move(pupils), goes_ahead).run();
}

ValueAndGradients detail::with_gradient(const std::function<Tensor()>& f, const Fields& model,
                                        const Optimiser& optimiser) {
  const OptimiserData& data = OptimiserData::of(optimiser);
  Fields learning;
  for (const Pupil& pupil : pupils_of("with_gradient", data, model)) {
    learning.add(pupil.field->path, *pupil.field->param);
  }
  data.roster->was_consulted = true;
  const DType dtype = data.roster->options.mixed_precision;
  // The backward pass follows the forward one's dtypes, and so stays outside the Autocast.
  const auto forward = [&] {
    const Autocast autocast(dtype == DType::f32 ? Autocast::current() : dtype);
    return f();
  };
  const State& scale = data.loss_scale.factor;
  return with_gradient(forward, learning, scale.has_value() ? scale.value() : Tensor());
}

}  // namespace ferry
