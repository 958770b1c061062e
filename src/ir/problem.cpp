#include "ir/problem.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/lists.hpp"
#include "base/overloaded.hpp"

namespace ferry::core {
namespace {

std::string anchor_name(const Anchor& anchor) {
  constexpr const char* directions[] = {"forward", "data gradient", "weight gradient"};
  constexpr const char* anchors[] = {"elementwise", "reduction",   "fold",
                                     "matmul",      "convolution", "concatenation",
                                     "line work",   "collective",  "attention"};
  std::string name = anchors[anchor.index()];
  if (const auto* convolution = std::get_if<Convolution>(&anchor)) {
    name += fmt::format(" {}", directions[static_cast<int>(convolution->direction)]);
  }
  return name;
}

/// Puts `axes` in runs, each of which every layout steps through as if it were one axis.
std::vector<AxisList> mergeable_runs(const AxisList& axes, const Shape& shape,
                                     const std::vector<Layout*>& layouts) {
  std::vector<AxisList> runs(1);
  for (const int64_t axis : axes) {
    if (shape[axis] == 1) continue;
    const AxisList& run = runs.back();
    const auto continues = [&](const Layout* layout) {
      return layout->strides[run[run.rank() - 1]] == layout->strides[axis] * shape[axis];
    };
    if (run.rank() > 0 && !std::all_of(layouts.begin(), layouts.end(), continues)) {
      runs.emplace_back();
    }
    runs.back().push_back(axis);
  }
  return runs;
}

Layout merged_layout(const Layout& layout, const std::vector<AxisList>& runs) {
  Layout result{.offset = layout.offset};
  for (const AxisList& run : runs) {
    result.shape.push_back(picked(layout.shape, run).elements());
    result.strides.push_back(run.rank() > 0 ? layout.strides[run[run.rank() - 1]] : 0);
  }
  return result;
}

}  // namespace

std::vector<Operand> Problem::operands() const {
  std::vector<Operand> all;
  for (const Stage& load : loads) extend(all, load.inputs);
  extend(all, store.inputs);
  extend(all, outputs);
  if (side) {
    extend(all, side->store.inputs);
    extend(all, side->outputs);
  }
  return all;
}

int Problem::first_buffer(size_t stage) const {
  size_t count = 0;
  for (size_t earlier = 0; earlier < stage; ++earlier) count += loads[earlier].inputs.size();
  return static_cast<int>(count);
}

int Problem::first_output() const {
  return first_buffer(loads.size()) + static_cast<int>(store.inputs.size());
}

bool Problem::multiplies() const {
  return std::holds_alternative<Matmul>(anchor) || std::holds_alternative<Convolution>(anchor);
}

bool Problem::is_bare() const {
  return store.expr.is_just(ScalarOp::anchor) && store.inputs.empty() && !side &&
         std::all_of(loads.begin(), loads.end(), [&](const Stage& load) {
           return load.is_plain() && load.inputs[0].dtype == outputs[0].dtype;
         });
}

DType Problem::anchor_dtype(int slot) const {
  for (const Instruction& instruction : store.expr.code) {
    if (instruction.op == ScalarOp::anchor && instruction.payload == slot) return instruction.dtype;
  }
  return loads[0].expr.dtype(slot);
}

SidePass::SidePass(const Problem& whole)
    : problem{
          whole.side->reduction, {{whole.store.shape}}, whole.side->store, whole.side->outputs} {
  Stage& load = problem.loads[0];
  load.expr = whole.side->elements;
  for (Instruction& instruction : load.expr.code) {
    if (instruction.op == ScalarOp::input)
      instruction.payload += whole.first_buffer(whole.loads.size());
    if (instruction.op != ScalarOp::anchor) continue;
    instruction.op = ScalarOp::input;
    instruction.payload += whole.first_output();
  }
  buffers = drop_unused_inputs(load.expr);
  const std::vector<Operand> operands = whole.operands();
  for (const int buffer : buffers) load.inputs.push_back(operands[buffer]);
  for (int buffer = whole.end_of_outputs(); buffer < std::ssize(operands); ++buffer) {
    buffers.push_back(buffer);
  }
}

Problem without_side(Problem problem) {
  problem.side.reset();
  return problem;
}

Stage plain_stage(const Operand& operand) {
  return {operand.shape(), {operand}, leaf_expr(ScalarOp::input, operand.dtype)};
}

Anchor anchor_of(const Primitive& primitive) {
  return std::visit(Overloaded{[](const Reduce& op) -> Anchor {
                                 return Reduction{op.axes, {op.reducer}};
                               },
                               [](const Fold& op) -> Anchor { return op; },
                               [](const Matmul& op) -> Anchor { return op; },
                               [](const Convolution& op) -> Anchor { return op; },
                               [](const Concatenate& op) -> Anchor { return op; },
                               [](const LineWork& op) -> Anchor { return op; },
                               [](const Attend& op) -> Anchor { return op; },
                               [](const Collective& op) -> Anchor { return op; },
                               [](const auto&) -> Anchor { return Elementwise{}; }},
                    primitive);
}

Problem problem_for(const Primitive& primitive, std::span<const Operand> inputs,
                    const Operand& result) {
  Problem problem{anchor_of(primitive), {}, {result.shape()}, {result}};
  if (const auto* map = std::get_if<Map>(&primitive)) {
    problem.store.expr = *map->expr;
    for (const Operand& input : inputs) {
      problem.store.inputs.push_back(
          {input.dtype, broadcast_layout(input.layout, result.shape()), input.counts});
    }
    return problem;
  }
  for (const Operand& input : inputs) problem.loads.push_back(plain_stage(input));
  problem.store.expr = leaf_expr(ScalarOp::anchor, result.dtype);
  return problem;
}

const Operand* dominant_operand(std::span<const Operand> operands) {
  if (operands.empty()) return nullptr;
  return &*std::ranges::max_element(operands, {}, &Operand::distinct_bytes);
}

Problem with_merged_axes(Problem problem) {
  auto* reduction = std::get_if<Reduction>(&problem.anchor);
  if (reduction == nullptr && !std::holds_alternative<Elementwise>(problem.anchor)) return problem;

  std::vector<Layout*> loaded;
  std::vector<Layout*> all;
  for (Stage& load : problem.loads) {
    for (Operand& input : load.inputs) loaded.push_back(&input.layout);
  }
  all = loaded;
  for (Operand& input : problem.store.inputs) all.push_back(&input.layout);
  for (Operand& output : problem.outputs) all.push_back(&output.layout);

  const Shape shape = reduction != nullptr ? problem.loads[0].shape : problem.store.shape;
  const Operand* leader =
      reduction != nullptr ? dominant_operand(problem.loads[0].inputs) : nullptr;
  AxisList kept;
  AxisList reduced;
  for (const int64_t axis : memory_order((leader ? *leader : problem.outputs[0]).layout)) {
    (reduction != nullptr && contains(reduction->axes, axis) ? reduced : kept).push_back(axis);
  }

  std::vector<AxisList> runs = mergeable_runs(kept, shape, all);
  if (reduction != nullptr) {
    const auto& reducers = reduction->reducers;
    // Positions count in row-major order, which reordering the axes would change.
    if (std::any_of(reducers.begin(), reducers.end(), gives_position)) reduced = reduction->axes;
    reduction->axes = {};
    for (const AxisList& run : mergeable_runs(reduced, shape, loaded)) {
      reduction->axes.push_back(static_cast<int64_t>(runs.size()));
      runs.push_back(run);
    }
    // Eight axes that all stay apart leave no room for the placeholder of an empty group.
    if (runs.size() > Shape::max_rank) {
      throw ShapeError(fmt::format(
          "Cannot reduce over all or none of the {} scattered axes of {}. Call contiguous() first.",
          shape.rank(), shape));
    }
    problem.loads[0].shape = merged_layout({shape, shape}, runs).shape;
  }
  problem.store.shape = merged_layout({problem.store.shape, problem.store.shape}, runs).shape;
  for (Layout* layout : all) *layout = merged_layout(*layout, runs);
  return problem;
}

std::string describe(const Problem& problem) {
  std::string text = anchor_name(problem.anchor);
  size_t instructions = problem.store.expr.code.size();
  for (const Stage& load : problem.loads) {
    text += fmt::format(" {}", load.shape);
    instructions += load.expr.code.size();
  }
  text += fmt::format(" -> {} {}", problem.outputs[0].dtype, problem.store.shape);
  if (problem.is_bare()) return text;
  return fmt::format("{} ({} in, {} out, {} instructions{})", text, problem.first_output(),
                     problem.outputs.size(), instructions, problem.side ? ", side reduction" : "");
}

void append(Key& key, const Stage& stage) {
  key.add(stage.shape, stage.inputs, stage.expr, stage.is_steady);
}

void append(Key& key, const Problem& problem) {
  key.add(static_cast<uint8_t>(problem.anchor.index()));
  std::visit(
      Overloaded{[&](const Reduction& op) { key.add(op.axes, op.reducers); },
                 [&](const Fold& op) { key.add(op); }, [&](const Convolution& op) { key.add(op); },
                 [&](const Concatenate& op) { key.add(op.axis); },
                 [&](const LineWork& op) { key.add(op); }, [&](const Attend& op) { key.add(op); },
                 [&](const Collective& op) { key.add(op); }, [](const auto&) {}},
      problem.anchor);
  key.add(problem.loads, problem.store, problem.outputs);
  if (const auto& side = problem.side) {
    key.add(side->elements, side->reduction.axes, side->reduction.reducers, side->store,
            side->outputs);
  }
}

}  // namespace ferry::core
