// One step of an optimiser. All the new values are worked out and checked before the first is
// written. The verdict may be known only on the device, so every write is a choice between the new
// value and the old.

#include <unordered_set>
#include <utility>

#include "base/dtypes.hpp"
#include "base/format.hpp"
#include "ferry/autocast.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/views.hpp"
#include "nn/precision.hpp"
#include "nn/readable.hpp"
#include "optim/guard.hpp"
#include "optim/optimiser_data.hpp"
#include "optim/rematerialiser.hpp"
#include "optim/soundness.hpp"
#include "platform/environment.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/diagnostics/layer_scope.hpp"
#include "tensor/jit/trace.hpp"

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

/// A decay of an infinite element would be infinite, or NaN if its rate is 0.
Tensor finite_part(const Tensor& value) {
  static const Pointwise f([](const Tensor& x) { return where(isfinite(x), x, 0); });
  return f(value);
}

/// Of two booleans, either of which may hold nothing for true.
Tensor both(const Tensor& a, const Tensor& b) {
  if (!a.has_value()) return b;
  return b.has_value() ? a & b : a;
}

class Update {
 public:
  /// Works out the new values, shows them to the guard, and changes nothing.
  Update(const OptimiserData& data, std::vector<Pupil> pupils, Guard& guard)
      : data_(data), treatments_(data.treatments()), pupils_(std::move(pupils)), guard_(guard) {
    if (pupils_.size() != data.masters.size()) {
      std::vector<int64_t> takes_part(data.masters.size());
      for (const Pupil& pupil : pupils_) takes_part[pupil.position] = 1;
      takes_part_ = Tensor(takes_part, {takes_part.size()}).to(data.device());
    }
    for (size_t stage = 0; stage < data_.stages.size(); ++stage) run_stage(stage);
    if (data_.updates.has_value()) phases_[0].writes.push_back({&data_.updates, data_.updates + 1});
  }

  /// `goes_ahead` is a 0-d boolean, or holds nothing for true.
  void commit(const Tensor& goes_ahead) {
    Tensor open = goes_ahead;
    for (Phase& phase : phases_) {
      open = both(open, phase.is_due);
      for (auto& [cell, value, position] : phase.writes) {
        const Tensor fresh = rematerialiser_.copy_of(std::exchange(value, {}));
        const bool picks = position && open.has_value() && open.rank() > 0;
        const Tensor now = picks ? select(open, 0, *position) : open;
        Internals::set_gated(*cell, now.has_value() ? where(now, fresh, *cell) : fresh);
      }
    }
  }

 private:
  struct Write {
    const TensorCell* cell;
    Tensor value;
    /// Of its parameter. Without one, the cell is 0-d or has an element for each parameter.
    std::optional<size_t> position = {};
  };
  /// The writes between two rules that accumulate.
  struct Phase {
    Tensor is_due = {};  ///< For each parameter. Holds nothing in the first phase.
    std::vector<Write> writes = {};
  };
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
    const size_t phase = phases_.size() - 1;
    if (period > 1) phases_.push_back({next == period});

    std::unordered_map<const Stage*, Shared> shared = prepare(index, rates, counts);
    Unison unison(data_.leader.get(), data_.device());
    for (Pupil& pupil : pupils_) {
      const Stage& rule = rule_of(pupil, index);
      const std::vector<State>& cells = state.of_param[pupil.position];
      const auto own = [&](const Tensor& all) {
        return all.has_value() ? select(all, 0, pupil.position) : all;
      };
      const Tensor value = wide_value(*pupil.field->param, master_of(pupil));
      RuleInputs in = {.param = finite_part(value),
                       .gradient = pupil.step,
                       .state = {cells.begin(), cells.end()},
                       .rate = own(rates),
                       .count = own(counts),
                       .overall = shared[&rule].overall};
      for (const Tensor& factor : shared[&rule].factors) in.factors.push_back(own(factor));
      const Tensor step = rule.apply(in);
      in.state.insert(in.state.begin(), step);
      unison.settle(std::move(in.state), [&, value](const std::vector<Tensor>& results) {
        pupil.step = results[0];
        for (size_t i = 0; i < cells.size(); ++i)
          propose(phase, pupil, cells[i], results.at(i + 1));
        if (index + 1 == data_.stages.size()) move(pupil, value);
      });
    }
    unison.finish();
    phases_[phase].writes.push_back({&state.count, next});
  }

  const Stage& rule_of(const Pupil& pupil, size_t index) const {
    return *(*treatments_)[pupil.position].stages[index];
  }

  const State& master_of(const Pupil& pupil) const {
    const Param& param = *pupil.field->param;
    const State& saved = data_.masters[pupil.position];
    if (saved.has_value() || !core::is_half(param.dtype())) return saved;
    State& late = data_.unsaved().masters[pupil.position];
    if (!late.has_value()) late = State(zeros(param.shape()).to(param.device()));
    return late;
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
      Unison unison(data_.leader.get(), data_.device());
      Shared& own = shared[&rule] = {rule.factors(rates, counts), rule.overall(gradients)};
      unison.settle({own.overall}, [&](const auto& results) { own.overall = results[0]; });
      unison.finish();
    }
    return shared;
  }

  // Values that are not due yet are checked too. So a gradient that would make an accumulated
  // update overflow is turned away before it joins the sum, where it would block all later ones.
  void propose(size_t phase, const Pupil& pupil, const TensorCell& cell, const Tensor& value) {
    const Tensor rounded = value.to(cell.dtype());
    if (rounded.shape() != cell.shape()) {
      throw ShapeError(fmt::format("update: for {}, the rule gave shape {} in place of {}.",
                                   describe_param(pupil.field->path), rounded.shape(),
                                   cell.shape()));
    }
    const bool is_param = &cell == pupil.field->param;
    guard_.check(&pupil - pupils_.data(), rounded, is_param ? cell.value() : Tensor());
    phases_[phase].writes.push_back({&cell, rounded, pupil.position});
  }

  void move(Pupil& pupil, const Tensor& value) {
    const Tensor moved = value - std::exchange(pupil.step, {});
    propose(phases_.size() - 1, pupil, *pupil.field->param, moved);
    if (const State& master = master_of(pupil); master.has_value()) {
      phases_.back().writes.push_back({&master, moved.to(master.dtype()), pupil.position});
    }
  }

  const OptimiserData& data_;
  std::shared_ptr<const Treatments> treatments_;
  std::vector<Pupil> pupils_;
  Guard& guard_;
  /// A plan that kept the checked values until the verdict would write and read them all once more.
  Rematerialiser rematerialiser_;
  std::vector<Phase> phases_ = {Phase()};
  Tensor takes_part_;  ///< 1 or 0 for each parameter. Holds nothing if all do.
};

/// Does the books of a step, and gives whether it is to be taken.
Tensor judge(const OptimiserData& data, const Guard::Verdict& verdict, const Tensor& wanted) {
  Tensor is_taken = both(wanted, verdict.all_is_finite);
  Tensor is_lost = !is_taken;
  if (data.loss_scale.factor.has_value()) {
    is_lost = is_lost & !data.loss_scale.follow(is_taken, both(wanted, verdict.blames_gradients));
  }
  const State& skipped = data.unsaved().skipped_updates;
  skipped.set(skipped + is_lost.to(DType::i64));
  if (is_readable(is_lost) && is_lost.item<bool>() &&
      (!wanted.has_value() || wanted.item<bool>())) {
    core::warn_once(
        fmt::format("An update was skipped, since its gradient or its result is not "
                    "finite. {}",
                    advice_on_skipped_updates));
  }
  return is_taken;
}

}  // namespace

Tensor detail::update(const Optimiser& optimiser, const Fields& model, const Gradients& gradients,
                      const UpdateOptions& options, const Tensor& wanted) {
  static const auto& label = *new std::string("update");
  const LayerScope scope(&label);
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
    proposal.positions.push_back(pupil.position);
    proposal.gradients.push_back(widened(gradients[*pupil.field->param]));
  }
  // From here on all ranks have the same numbers, and so reach the same verdict.
  if (data.agree) data.agree(proposal);
  if (const Tensor word = bad_index_word(Internals::backend(data.device())); word.has_value())
    proposal.wanted = both(proposal.wanted, word == 0);
  for (size_t i = 0; i < pupils.size(); ++i) pupils[i].step = proposal.gradients[i];
  Guard guard(proposal.gradients, data.device());

  // ClipNorm may throw at such a gradient, but not for callers that expect the step to be skipped.
  const bool expects_skips = proposal.wanted.has_value() || data.loss_scale.factor.has_value();
  if (expects_skips && Trace::current() == nullptr && data.device() == Device()) {
    const Guard::Verdict early = guard.verdict();
    if (!both(proposal.wanted, early.all_is_finite).item<bool>()) {
      return judge(data, early, proposal.wanted);
    }
  }
  Update step(data, std::move(pupils), guard);
  Tensor is_taken = judge(data, guard.verdict(), proposal.wanted);
  if (!is_readable(is_taken)) {
    step.commit(is_taken);
  } else if (is_taken.item<bool>()) {
    step.commit({});
  }
  return is_taken;
}

ValueAndGradients detail::with_gradient(const std::function<Tensor()>& f, const Fields& model,
                                        const Optimiser& optimiser) {
  const OptimiserData& data = OptimiserData::of(optimiser);
  Fields learning;
  for (const Pupil& pupil : pupils_of("with_gradient", data, model)) {
    learning.add(pupil.field->path, *pupil.field->param);
  }
  // Frozen layers are part of the model too, and keep their statistics up to date.
  for (const Field& field : model.list()) {
    if (field.mode != nullptr) learning.add(field.path, *field.mode);
  }
  data.roster->was_consulted = true;
  const DType dtype = data.roster->options.mixed_precision;
  // The backward pass follows the forward one's dtypes, and so stays outside the Autocast.
  const auto forward = [&] {
    const LayerScope scope(model);
    const Autocast autocast(dtype == DType::f32 ? Autocast::current() : dtype);
    return f();
  };
  const State& scale = data.loss_scale.factor;
  return with_gradient(forward, learning, scale.has_value() ? scale.value() : Tensor());
}

}  // namespace ferry
