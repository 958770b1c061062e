#include "base/format.hpp"
#include "base/interruption.hpp"
#include "ferry/scan.hpp"
#include "onnx/lowering.hpp"
#include "onnx/running/execution.hpp"

namespace ferry::onnx {
namespace {

using Tensors = std::vector<Tensor>;

/// The steps differ in their shapes or end early, so one trace cannot stand for them all.
struct StepsDiffer {};

Tensor moved_axis(const Tensor& x, int from, int to) {
  Integers axes = axes_from(0, x.rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return permute(x, axes);
}

/// Stacks slices a few at a time, so that no operation has thousands of inputs.
class Pile {
 public:
  void add(const Tensor& slice) {
    if (count_++ == 0) shape_ = slice.shape();
    expect(slice.shape() == shape_, "one shape to stack at every step, found {} and {}", shape_,
           slice.shape());
    Tensor part = unsqueeze(slice, 0);
    for (size_t level = 0;; ++level) {
      if (level == levels_.size()) levels_.emplace_back();
      levels_[level].push_back(part);
      if (levels_[level].size() < fan_in) return;
      part = concatenate(std::exchange(levels_[level], {}));
    }
  }

  Tensor whole(const OnnxPort& declared) const {
    Tensors parts;
    for (auto level = levels_.rbegin(); level != levels_.rend(); ++level)
      parts.insert(parts.end(), level->begin(), level->end());
    if (!parts.empty()) return concatenate(parts);
    Shape shape = {0};
    for (const OnnxAxis& axis : declared.shape.value_or(std::vector<OnnxAxis>()))
      shape.push_back(std::max<int64_t>(axis.size, 0));
    return zeros(shape, declared.dtype.value_or(DType::f32));
  }

 private:
  static constexpr size_t fan_in = 32;

  std::vector<Tensors> levels_;
  int64_t count_ = 0;
  Shape shape_;
};

}  // namespace

class Execution::LoopRun {
 public:
  LoopRun(Execution& run, const Loop& loop)
      : run_(run), loop_(loop), stacked_(loop.stacked.size()) {
    const auto given = [&](size_t i) { return run.input(loop.start_inputs[i]); };
    const Call bounds({given(0), given(1)}, 0, run.device_);
    if (bounds.has(0)) steps_ = std::max<int64_t>(bounds.integer(0), 0);
    if (bounds.has(1) && bounds.integer(1) == 0) steps_ = 0;
    for (size_t i = 0; i < loop.states; ++i) states_.push_back(placed(given(2 + i)));
    for (const auto& [axis, is_reversed] : loop.scanned) {
      Call::Input& x = scanned_.emplace_back(placed(given(2 + loop.states + scanned_.size())));
      x.tensor = moved_axis(x.tensor, axis_of(x.tensor, axis), 0);
      if (is_reversed) x.tensor = flip(x.tensor, 0);
      steps_ = scanned_[0].tensor.size(0);
      expect(x.tensor.size(0) == steps_, "one length to scan, found {} and {}", steps_,
             x.tensor.size(0));
    }
  }

  /// The last states, and then what was stacked.
  std::vector<Call::Input> results() {
    const int64_t outer_steps = run_.counted_steps_;
    if (loop_.is_counted) {
      expect(steps_ <= Loop::most_counted_steps / outer_steps,
             "at most {} steps, with those of the loops around it, found {}",
             Loop::most_counted_steps, static_cast<double>(steps_) * outer_steps);
      run_.counted_steps_ *= std::max<int64_t>(steps_, 1);
    }
    if (!loop_.is_counted || steps_ < 2 || !scan_whole()) step_through();
    run_.counted_steps_ = outer_steps;
    for (size_t i = 0; i < stacked_.size(); ++i) {
      Tensor& y = stacked_[i].tensor;
      if (loop_.stacked[i].is_reversed) y = flip(y, 0);
      y = moved_axis(y, 0, axis_of(y, loop_.stacked[i].axis));
      states_.push_back(placed(stacked_[i]));
    }
    return std::move(states_);
  }

 private:
  struct Step {
    bool goes_on;
    std::vector<Call::Input> outputs;  ///< The next states, and then the slices to stack.
  };

  Call::Input placed(Call::Input value) const {
    if (value.tensor.has_value()) value.tensor = value.tensor.to(run_.device_);
    return value;
  }

  Step step(const Tensor& counter, const std::vector<Call::Input>& states, const Tensors& slices) {
    auto formal = loop_.body_inputs.begin();
    run_.assign(*formal++, {reshape(counter, loop_.counter_shape), false});
    for (const Call::Input& state : states) run_.assign(*formal++, state);
    for (size_t i = 0; i < slices.size(); ++i)
      run_.assign(*formal++, {slices[i], false, scanned_[i].declared_half});
    for (const Piece& piece : loop_.pieces) run_.run_piece(piece);

    const Call condition({run_.input(loop_.body_outputs[0])}, 0, run_.device_);
    Step result{!condition.has(0) || condition.integer(0) != 0, {}};
    for (const int value : std::span(loop_.body_outputs).subspan(1))
      result.outputs.push_back(placed(run_.input(value)));
    for (size_t i = 0; i < stacked_.size(); ++i)
      stacked_[i].declared_half = result.outputs[loop_.states + i].declared_half;
    for (const int value : loop_.body_inputs) run_.forget(value);
    for (const Piece& piece : loop_.pieces) {
      for (const int value : piece.outputs) run_.forget(value);
    }
    return result;
  }

  /// False, with nothing done, if the steps differ.
  bool scan_whole() {
    Tensors xs = {Call({}, 0, run_.device_).positions(steps_)}, first;
    for (const Call::Input& x : scanned_) xs.push_back(x.tensor);
    for (const Call::Input& state : states_)
      first.push_back(core::is_half(state.tensor.dtype()) ? widened(state.tensor) : state.tensor);
    const auto advance = [&](const Tensors& x, const Tensors& before) {
      std::vector<Call::Input> states = states_;
      for (size_t i = 0; i < states.size(); ++i) states[i].tensor = before[i];
      const Step result = step(x[0], states, {x.begin() + 1, x.end()});
      if (!result.goes_on) throw StepsDiffer();
      std::pair<Tensors, Tensors> both;
      for (size_t i = 0; i < result.outputs.size(); ++i) {
        const Tensor& y = result.outputs[i].tensor;
        if (i >= before.size()) {
          both.first.push_back(y);
          continue;
        }
        if (y.shape() != before[i].shape()) throw StepsDiffer();
        both.second.push_back(y.to(before[i].dtype()));
      }
      return both;
    };
    try {
      const auto [stacked, last] = scan(advance, xs, first);
      for (size_t i = 0; i < last.size(); ++i) states_[i].tensor = last[i];
      for (size_t i = 0; i < stacked.size(); ++i) stacked_[i].tensor = stacked[i];
      return true;
    } catch (const StepsDiffer&) {
      return false;
    }
  }

  void step_through() {
    std::vector<Pile> piles(stacked_.size());
    for (int64_t count = 0; count < steps_; ++count) {
      core::stop_if_interrupted();
      if (*run_.graph_.interruptions != run_.interruptions_)
        throw Error(fmt::format("OnnxModel: interrupted in a loop, after {} steps.", count));
      Tensors slices;
      for (const Call::Input& x : scanned_) slices.push_back(select(x.tensor, 0, count));
      Step result = step(Tensor({count}, {}).to(run_.device_), states_, slices);
      for (size_t i = 0; i < piles.size(); ++i)
        piles[i].add(result.outputs[loop_.states + i].tensor);
      std::move(result.outputs.begin(), result.outputs.begin() + std::ssize(states_),
                states_.begin());
      if (!result.goes_on) break;
    }
    for (size_t i = 0; i < piles.size(); ++i)
      stacked_[i].tensor = piles[i].whole(loop_.stacked_slices[i]);
  }

  Execution& run_;
  const Loop& loop_;
  int64_t steps_ = INT64_MAX;  ///< At most.
  std::vector<Call::Input> states_, scanned_, stacked_;
};

void Execution::run_loop(const Node& node) {
  const std::vector<Call::Input> results = LoopRun(*this, graph_.loops[node.loop]).results();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != absent) assign(node.outputs[i], results[i]);
  }
}

}  // namespace ferry::onnx
