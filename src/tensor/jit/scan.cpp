// A loop's step is traced once, together with its backward pass if a gradient is being taken. Two
// Scans are then cut from that graph. The forward one stacks what the backward one needs of each
// step: the states, and the results of its products, so that only cheap operations are done twice.

#include "ferry/scan.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/lists.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/indexing.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/shared_rule.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/diagnostics/nan_search.hpp"
#include "tensor/jit/step_sums.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/ops/random.hpp"

namespace ferry {
namespace {

using core::extend;
using core::GraphOutput;
using detail::FlatScan;
using detail::FlatStep;
using Tensors = std::vector<Tensor>;
using Cells = std::vector<std::shared_ptr<detail::CellData>>;

Tensor moved_axis(const Tensor& x, int from, int to) {
  std::vector<int64_t> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != from) axes.push_back(axis);
  }
  axes.insert(axes.begin() + to, from);
  return from == to ? x : permute(x, axes);
}

core::Operand one_step_of(const Tensor& x) {
  const core::Layout& all = layout_of(x);
  return {x.dtype(),
          {core::subshape(all.shape, 1, x.rank()), core::subshape(all.strides, 1, x.rank())}};
}

core::Layout dense_like(const Tensor& x) {
  return core::dense_layout(x.shape(), core::memory_order(layout_of(x)));
}

/// As a Scan takes a state.
Tensor laid_out(const Tensor& x, const core::Layout& layout) {
  const core::Operand& operand = Internals::data(x).operand;
  return operand.layout == layout && !operand.is_iota
             ? x
             : copy_in_order(x, core::memory_order(layout));
}

/// As a Scan takes a scanned input.
Tensor with_aligned_steps(const Tensor& x, bool must_be_row_major) {
  const core::Operand& operand = Internals::data(x).operand;
  const core::Layout step = one_step_of(x).layout;
  const int64_t multiple = core::Scan::alignment / size_of(x.dtype());
  const bool is_plain = must_be_row_major
                            ? step == core::row_major_layout(step.shape)
                            : std::ranges::none_of(step.strides, [](int64_t s) { return s < 0; });
  if (is_plain && !operand.is_iota && operand.layout.offset % multiple == 0 &&
      operand.layout.strides[0] % multiple == 0) {
    return x;
  }
  const int64_t count = step.shape.elements(), gap = core::round_up(count, multiple) - count;
  if (gap == 0) return copy_in_order(x, core::row_major_order(x.rank()));
  const Tensor padding = constant(*Internals::data(x).device, {x.size(0), gap}, 0, x.dtype());
  const Tensor padded = in_order(concatenate({reshape(x, {x.size(0), count}), padding}, 1), {0, 1});
  return reshape(slice(padded, 1, {0, count}), x.shape());
}

FlatScan unrolled(const FlatStep& step, const Tensors& xs, Tensors state, bool reverse) {
  std::vector<Tensors> inputs, outputs;
  for (const Tensor& x : xs) inputs.push_back(unstack(x));
  const int64_t steps = xs[0].size(0);
  for (int64_t count = 0; count < steps; ++count) {
    const int64_t at = reverse ? steps - 1 - count : count;
    Tensors x;
    for (const Tensors& input : inputs) x.push_back(input[at]);
    FlatScan result = step(x, state);
    outputs.resize(result.y.size(), Tensors(steps));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i][at] = result.y[i];
    state = std::move(result.state);
  }
  FlatScan all = {{}, state};
  for (const Tensors& output : outputs) all.y.push_back(stack(output));
  return all;
}

/// A Scan, with the shared inputs that it has a use for.
struct Pass {
  core::Scan scan;
  Tensors shared;

  /// The last states, and then the stacked outputs.
  Tensors run(Tensors inputs) const {
    const Tape::Pause unrecorded;
    const core::Graph& body = *scan.body;
    for (size_t i = 0; i < scan.carried; ++i)
      inputs[i] = laid_out(inputs[i], body.nodes()[body.sources()[i]].result.layout);
    extend(inputs, shared);
    const Tensor bytes = ferry::apply(scan, std::span<const Tensor>(inputs));
    Tensors parts;
    for (const core::Operand& part : scan.parts())
      parts.push_back(ferry::apply(core::Part{part}, bytes));
    return parts;
  }
};

/// The backward loop. Its states are the gradients of the floating states, and then the sums that
/// the shared tensors' gradients need.
struct Backward {
  Pass pass;
  Tensors saved = {};                ///< The scanned inputs, but for the outputs' gradients.
  std::vector<core::Operand> seeds;  ///< Of the floating states, and then the floating outputs.
  size_t states;
  size_t inputs;  ///< Those that are followed.
  std::vector<std::pair<StepSum, DType>> shared;
  Tensors gradients = {};  ///< For each seed, as far as this backward pass has given them.

  /// Those of the floating states, the followed inputs and the shared tensors.
  Tensors run(core::Backend& device) {
    if (Tape::any_is_active()) {
      throw Error(
          "scan: its gradient can be differentiated only if the loop ran inside both gradients.");
    }
    const core::Graph& body = *pass.scan.body;
    const auto seed = [&](size_t i) {
      Tensor handed = std::exchange(gradients[i], {});
      return handed.has_value() ? handed : constant(device, seeds[i].shape(), 0, seeds[i].dtype);
    };
    Tensors given;
    for (size_t i = 0; i < pass.scan.carried; ++i) {
      const core::Operand& state = body.nodes()[body.sources()[i]].result;
      given.push_back(i < states ? seed(i) : constant(device, state.shape(), 0, state.dtype));
    }
    extend(given, saved);
    for (size_t i = states; i < seeds.size(); ++i)
      given.push_back(with_aligned_steps(seed(i), true));
    const Tensors parts = pass.run(given);
    const std::span<const Tensor> stacked = std::span(parts).subspan(pass.scan.carried);
    Tensors results(parts.begin(), parts.begin() + states);
    extend(results, stacked.first(inputs));
    for (const auto& [sum, dtype] : shared)
      results.push_back(sum(std::span(parts).subspan(states), stacked).to(dtype));
    return results;
  }
};

class Loop {
 public:
  Loop(const FlatStep& step, Tensors xs, Tensors state, bool reverse)
      : step_(step),
        xs_(std::move(xs)),
        state_(std::move(state)),
        reverse_(reverse),
        steps_(xs_[0].size(0)),
        device_(*Internals::data(xs_[0]).device) {
    const Tape::Pause unrecorded;
    for (const Tensor& x : xs_) aligned_.push_back(with_aligned_steps(x, false));
  }

  FlatScan run() {
    // A trace may show that the first state has to be broadcast, or that the step sets cells.
    for (int tries = 0; !forward_; ++tries) {
      if (tries == 4) throw ShapeError("scan: the state's shapes or dtypes change at every step.");
      FlatScan seen;
      Recomputation::hide_from([&] { seen = trace_step(); });
      const auto is_empty = [](const Tensor& x) { return x.elements() == 0; };
      if (std::ranges::any_of(seen.y, is_empty) || std::ranges::any_of(seen.state, is_empty) ||
          seen.y.size() + state_.size() == 0) {
        return unrolled(step_, xs_, state_, reverse_);
      }
      for (size_t i = 0; i < state_.size(); ++i)
        state_[i] = broadcast_to(state_[i].to(seen.state[i].dtype()), seen.state[i].shape());
    }

    Tensors inputs = state_;
    for (const auto& cell : cells_) inputs.push_back(Internals::handle(cell).value());
    if (draws_ > 0) inputs.push_back(first_random_position(device_, draws_ * steps_));
    const size_t carried = inputs.size();
    extend(inputs, aligned_);
    const Tensors parts = forward_->run(inputs);
    set_cells(std::span(parts).subspan(state_.size(), cells_.size()));
    const auto first_output = parts.begin() + carried;
    FlatScan all = {{first_output, first_output + outputs_},
                    {parts.begin(), parts.begin() + state_.size()}};
    if (backward_) record_gradients(all, std::span(parts).subspan(carried + outputs_));
    return all;
  }

 private:
  /// The graph's nodes for the states and the inputs of one step, and what it gives.
  struct Nodes {
    std::vector<int> carried, scanned;
    std::vector<GraphOutput> outputs;
  };

  /// Makes the passes, unless something has to change first. What it returns is good only for its
  /// shapes and dtypes.
  FlatScan trace_step() {
    std::vector<bool> is_followed;
    for (const Tensor& x : xs_)
      is_followed.push_back(is_floating(x.dtype()) && Tape::any_follows(x));
    Trace trace({.is_body = true});
    std::optional<Tape> tape;
    if (Tape::any_is_active()) tape.emplace(Tape::Boundary());
    Nodes nodes;
    const auto input = [&](std::vector<int>& list, const core::Operand& operand, bool is_watched) {
      const Tensor placeholder = trace.add_input(device_, operand);
      list.push_back(trace.node_of(placeholder));
      return tape && is_watched ? tape->watch(placeholder) : placeholder;
    };
    Tensors state, x;
    for (const Tensor& first : state_) {
      const core::Operand operand = {first.dtype(), core::row_major_layout(first.shape())};
      state.push_back(input(nodes.carried, operand, is_floating(first.dtype())));
    }
    for (size_t i = 0; i < xs_.size(); ++i)
      x.push_back(input(nodes.scanned, one_step_of(aligned_[i]), is_followed[i]));
    for (const auto& cell : cells_) nodes.carried.push_back(trace.node_of(trace.read(cell)));

    FlatScan result = step_(x, state);
    const bool sets_new_cells = learn_cells(trace);
    if (!fits(result.state) || sets_new_cells) return result;
    if (std::ranges::any_of(result.y, [](const Tensor& y) { return y.elements() == 0; }))
      return result;
    Tensors next = result.state;
    for (const auto& cell : cells_) next.push_back(trace.read(cell));
    draws_ = trace.draws();
    if (draws_ > 0) {
      nodes.carried.push_back(trace.node_of(trace.first_draw()));
      next.push_back(position_after(trace.first_draw(), draws_));
    }
    for (size_t i = 0; i < next.size(); ++i) {
      const int node = trace.node_of(next[i]);
      nodes.outputs.push_back({node, trace.recorder().node(nodes.carried[i]).result.layout});
    }
    for (const Tensor& y : result.y) nodes.outputs.push_back({trace.node_of(y), dense_like(y)});
    outputs_ = result.y.size();
    if (nodes.outputs.empty()) return result;
    if (tape) trace_backward(trace, *tape, result, is_followed, nodes);
    forward_ = pass_of(trace, nodes, reverse_);
    return result;
  }

  bool fits(const Tensors& next) const {
    if (next.size() != state_.size()) {
      throw ShapeError(fmt::format("scan: the state has {} tensor(s), but the step gives {}.",
                                   state_.size(), next.size()));
    }
    bool all_fit = true;
    for (size_t i = 0; i < next.size(); ++i) {
      if (core::broadcast_shapes(state_[i].shape(), next[i].shape()) != next[i].shape()) {
        throw ShapeError(
            fmt::format("scan: the step turns a state of shape {} into one of shape {}.",
                        state_[i].shape(), next[i].shape()));
      }
      all_fit =
          all_fit && next[i].shape() == state_[i].shape() && next[i].dtype() == state_[i].dtype();
    }
    return all_fit;
  }

  /// Returns whether the step sets any that is not carried yet.
  bool learn_cells(Trace& trace) {
    const size_t known = cells_.size();
    for (const Trace::CellUse& use : std::span(trace.cells()).subspan(known))
      cells_.push_back(trace.sources()[use.source].cell);
    return cells_.size() > known;
  }

  Pass pass_of(Trace& trace, const Nodes& nodes, bool reverse) const {
    const core::Graph& graph = trace.recorder().graph();
    std::vector<int> given = nodes.carried, wanted;
    extend(given, nodes.scanned);
    const size_t arguments = given.size();
    for (const GraphOutput& output : nodes.outputs) wanted.push_back(output.node);
    const std::vector<bool> is_needed = core::needed_nodes(graph, wanted, given);
    Tensors shared;
    for (size_t place = 0; place < graph.sources().size(); ++place) {
      const Trace::Source& source = trace.sources()[place];
      if (source.kind != core::SourceKind::captured || !is_needed[graph.sources()[place]]) continue;
      given.push_back(graph.sources()[place]);
      shared.push_back(source.tensor);
    }
    return {{std::make_shared<core::Graph>(core::subgraph(graph, given, arguments, nodes.outputs)),
             nodes.carried.size(), nodes.scanned.size(), steps_, reverse},
            shared};
  }

  /// Adds what the backward loop needs of each step to the outputs of the `forward` one.
  void trace_backward(Trace& trace, Tape& tape, const FlatScan& result,
                      const std::vector<bool>& is_followed, Nodes& forward) {
    const int forward_end = trace.recorder().size();
    const auto backward = std::make_shared<Backward>();
    Nodes nodes;
    Tensors ends, seeds;
    std::vector<int> output_seeds;
    for (const Tensors* list : {&result.state, &result.y}) {
      const bool are_states = list == &result.state;
      for (const Tensor& end : *list) {
        if (!is_floating(end.dtype())) continue;
        ends.push_back(end);
        seeds.push_back(
            trace.add_input(device_, {end.dtype(), core::row_major_layout(end.shape())}));
        (are_states ? nodes.carried : output_seeds).push_back(trace.node_of(seeds.back()));
        const Shape whole = are_states ? end.shape() : core::joined({steps_}, end.shape());
        backward->seeds.push_back({end.dtype(), core::row_major_layout(whole)});
      }
    }
    const size_t states = backward->states = nodes.carried.size();
    const Tensor root = constant(device_, {}, 0, DType::f32);
    Tape::record(ends, root,
                 [&](size_t i) { return [seed = seeds[i]](const Tensor&) { return seed; }; });
    tape.deactivate();
    const Tape::Pause unrecorded;
    // By the states, by the followed inputs, and then by what the tape has adopted.
    const Tensors gradients = tape.gradients(root, root);
    const size_t inputs = backward->inputs = std::ranges::count(is_followed, true);
    const auto output = [&](const Tensor& gradient, const core::Operand& like) -> GraphOutput {
      const Tensor value =
          gradient.has_value() ? gradient : constant(device_, like.shape(), 0, like.dtype);
      return {trace.node_of(value), like.layout};
    };
    for (size_t i = 0; i < states; ++i)
      nodes.outputs.push_back(output(gradients[i], backward->seeds[i]));
    StepSumNeeds needs;
    for (size_t i = 0, next = states; i < xs_.size(); ++i) {
      if (!is_followed[i]) continue;
      needs.stacked.push_back(
          output(gradients[next++],
                 {xs_[i].dtype(), core::row_major_layout(one_step_of(xs_[i]).shape())}));
      followed_.push_back(xs_[i]);
    }
    for (size_t i = 0; i < tape.adopted().size(); ++i) {
      const Tensor &adopted = tape.adopted()[i], &gradient = gradients[states + inputs + i];
      if (!gradient.has_value()) continue;
      const int node = trace.node_of(gradient);
      backward->shared.emplace_back(step_sum(trace.recorder().graph(), node, needs),
                                    adopted.dtype());
      followed_.push_back(adopted);
    }
    for (const int node : needs.added) {
      const Tensor term = trace.placeholder(node);
      const core::Operand operand = {core::compute_type(term.dtype()), dense_like(term)};
      const Tensor sum = trace.add_input(device_, operand);
      nodes.carried.push_back(trace.node_of(sum));
      nodes.outputs.push_back(output(sum + term, operand));
    }
    extend(nodes.outputs, needs.stacked);
    if (nodes.outputs.empty()) return;

    nodes.scanned = what_to_save(trace.recorder().graph(), forward_end, nodes, forward);
    extend(nodes.scanned, output_seeds);
    backward->pass = pass_of(trace, nodes, !reverse_);
    backward_ = backward;
  }

  /// The nodes of the forward step that the backward one is given: first inputs, and then those
  /// that the forward loop is to stack.
  std::vector<int> what_to_save(const core::Graph& graph, int forward_end, const Nodes& backward,
                                Nodes& forward) {
    std::vector<int> stackable = forward.carried, wanted, saved;
    std::vector<bool> varies(forward_end);
    for (int number = 0; number < forward_end; ++number) {
      const core::Node& node = graph.nodes()[number];
      varies[number] = node.primitive ? std::ranges::any_of(
                                            node.inputs, [&](int input) { return varies[input]; })
                                      : node.kind != core::SourceKind::captured;
      if (varies[number] &&
          (node.as<core::Matmul>() != nullptr || node.as<core::Convolution>() != nullptr))
        stackable.push_back(number);
    }
    for (const GraphOutput& output : backward.outputs) wanted.push_back(output.node);
    const std::vector<bool> is_needed = core::needed_nodes(graph, wanted, stackable);
    for (size_t i = 0; i < xs_.size(); ++i) {
      if (!is_needed[forward.scanned[i]]) continue;
      saved.push_back(forward.scanned[i]);
      saved_inputs_.push_back(aligned_[i]);
    }
    for (const int node : stackable) {
      if (!is_needed[node]) continue;
      saved.push_back(node);
      forward.outputs.push_back({node, graph.nodes()[node].result.layout});
    }
    return saved;
  }

  /// The word for bad indices goes first, since it gates the others.
  void set_cells(std::span<const Tensor> values) const {
    for (size_t i = 0; i < cells_.size(); ++i) {
      if (is_bad_index_cell(*cells_[i])) set_bad_index_word(values[i]);
    }
    if (device_.is_host()) throw_bad_index(device_);
    for (size_t i = 0; i < cells_.size(); ++i) {
      if (!is_bad_index_cell(*cells_[i])) Internals::handle(cells_[i]).set(values[i]);
    }
  }

  /// A tape has one result for each operation. So each result hands its gradient in, and passes a
  /// token on to an entry that comes before them all, and that runs the backward loop.
  void record_gradients(const FlatScan& all, std::span<const Tensor> stacked) {
    const std::shared_ptr<Backward> backward = backward_;
    backward->saved = saved_inputs_;
    extend(backward->saved, stacked);
    for (Tensors* held : {&backward->saved, &backward->pass.shared}) {
      for (Tensor& tensor : *held) tensor = Recomputation::saved(tensor);
    }
    backward->gradients.resize(backward->seeds.size());
    Tensors inputs;
    std::ranges::copy_if(state_, std::back_inserter(inputs),
                         [](const Tensor& x) { return is_floating(x.dtype()); });
    extend(inputs, followed_);
    const Tensor token = zeros({0});
    const auto rule = std::make_shared<SharedRule>(
        [backward, &device = device_](const Tensor&) { return backward->run(device); });
    Tape::record(inputs, token, [&](size_t input) -> Pullback {
      return [rule, input](const Tensor& gradient) { return rule->take(input, gradient); };
    });
    size_t seed = 0;
    for (const Tensors* list : {&all.state, &all.y}) {
      for (const Tensor& result : *list) {
        if (!is_floating(result.dtype())) continue;
        Tape::record({&token, 1}, result, [&](size_t) -> Pullback {
          return [backward, seed](const Tensor& gradient) {
            backward->gradients[seed] = gradient;
            return zeros({0});
          };
        });
        ++seed;
      }
    }
  }

  const FlatStep& step_;
  const Tensors xs_;
  Tensors aligned_, state_;
  const bool reverse_;
  const int64_t steps_;
  core::Backend& device_;
  Cells cells_;  ///< Those that the step sets, which are carried too.
  int64_t draws_ = 0;
  size_t outputs_ = 0;
  std::optional<Pass> forward_;
  std::shared_ptr<Backward> backward_;
  Tensors followed_;  ///< The inputs and the shared tensors that get a gradient.
  Tensors saved_inputs_;
};

}  // namespace

FlatScan detail::scan(const FlatStep& step, const Tensors& given, const Tensors& state,
                      const ScanOptions& options) {
  if (given.empty())
    throw ShapeError("scan: expected a tensor to scan. To count steps, scan an arange.");
  Tensors xs;
  bool has_empty = std::ranges::any_of(state, [](const Tensor& x) { return x.elements() == 0; });
  for (const Tensor& x : given) {
    xs.push_back(moved_axis(x, resolve_axis(options.axis, x.shape()), 0));
    has_empty = has_empty || x.elements() == 0;
    if (xs.back().size(0) != xs[0].size(0) || xs[0].size(0) == 0) {
      throw ShapeError(
          fmt::format("scan: expected one number of steps along axis {}, and at least one, found "
                      "shapes {} and {}.",
                      options.axis, given[0].shape(), x.shape()));
    }
  }
  // The backward loop has no gradient of its own, and a NaN is looked for in each operation.
  FlatScan all = has_empty || Tape::are_nested() || is_looking_for_nan()
                     ? unrolled(step, xs, state, options.reverse)
                     : Loop(step, xs, state, options.reverse).run();
  for (Tensor& y : all.y) y = moved_axis(y, 0, resolve_axis(options.axis, y.shape()));
  return all;
}

}  // namespace ferry
