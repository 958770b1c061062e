#include "ir/problem.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/lists.hpp"
#include "base/overloaded.hpp"

namespace ferry::core {
namespace {

std::string root_name(const FusionRoot& root) {
  constexpr const char* directions[] = {"forward", "data gradient", "weight gradient"};
  constexpr const char* roots[] = {"elementwise", "reduction",     "fold",     "matmul",
                                   "convolution", "concatenation", "indexing", "slice update",
                                   "scan",        "collective"};
  if (const auto* composite = std::get_if<Composite>(&root)) return std::string(composite->name);
  std::string name = roots[root.index()];
  if (const auto* convolution = std::get_if<Convolution>(&root)) {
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
  for (const Stage& prologue : prologues) extend(all, prologue.inputs);
  extend(all, epilogue.inputs);
  extend(all, outputs);
  if (side) {
    extend(all, side->epilogue.inputs);
    extend(all, side->outputs);
  }
  return all;
}

int Problem::first_buffer(size_t stage) const {
  size_t count = 0;
  for (size_t earlier = 0; earlier < stage; ++earlier) count += prologues[earlier].inputs.size();
  return static_cast<int>(count);
}

int Problem::first_output() const {
  return first_buffer(prologues.size()) + static_cast<int>(epilogue.inputs.size());
}

bool Problem::multiplies() const {
  return std::holds_alternative<Matmul>(root) || std::holds_alternative<Convolution>(root);
}

bool Problem::is_bare() const {
  return epilogue.expr.is_just(ScalarOp::root) && epilogue.inputs.empty() && !side &&
         epilogue.shape == root_shape() &&
         std::all_of(prologues.begin(), prologues.end(), [&](const Stage& prologue) {
           return prologue.is_plain() && prologue.inputs[0].dtype == outputs[0].dtype;
         });
}

DType Problem::root_dtype(int slot) const {
  for (const Instruction& instruction : epilogue.expr.code) {
    if (instruction.op == ScalarOp::root && (instruction.payload == slot || multiplies()))
      return instruction.dtype;
  }
  return prologues[0].expr.dtype(slot);
}

Shape Problem::root_shape() const {
  if (!std::holds_alternative<Matmul>(root) || prologues[0].shape.rank() > 2) return epilogue.shape;
  return {prologues[0].shape[0], prologues[1].shape[1]};
}

int64_t Problem::partner_distance() const {
  const bool reads_partners = std::holds_alternative<Matmul>(root) &&
                              std::ranges::any_of(epilogue.expr.code, [](const Instruction& one) {
                                return one.op == ScalarOp::root && one.payload == 1;
                              });
  return reads_partners ? epilogue.shape[epilogue.shape.rank() - 1] : 0;
}

Layout partner_layout(const Layout& layout) {
  return *viewed_layout(Slice{layout.rank() - 2, 1, 2, -1}, layout);
}

SidePass::SidePass(const Problem& whole)
    : problem{whole.side->reduction,
              {{whole.epilogue.shape}},
              whole.side->epilogue,
              whole.side->outputs} {
  Stage& prologue = problem.prologues[0];
  prologue.expr = whole.side->elements;
  const std::optional<int> factor = whole.side->factor;
  for (Instruction& instruction : prologue.expr.code) {
    if (instruction.op == ScalarOp::input)
      instruction.payload += whole.first_buffer(whole.prologues.size());
    if (instruction.op != ScalarOp::root) continue;
    instruction.op = ScalarOp::input;
    instruction.payload += factor ? whole.first_buffer(*factor) : whole.first_output();
  }
  buffers = drop_unused_inputs(prologue.expr);
  const std::vector<Operand> operands = whole.operands();
  for (const int buffer : buffers) prologue.inputs.push_back(operands[buffer]);
  if (factor) {
    Layout& layout = prologue.inputs[0].layout;
    if (*factor == 0) layout = permuted_layout(layout, {1, 0});
    prologue.shape = layout.shape;
  }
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

FusionRoot root_of(const Primitive& primitive) {
  return std::visit(Overloaded{[](const Reduce& op) -> FusionRoot {
                                 return Reduction{op.axes, {op.reducer}};
                               },
                               [](const Fold& op) -> FusionRoot { return op; },
                               [](const Matmul& op) -> FusionRoot { return op; },
                               [](const Convolution& op) -> FusionRoot { return op; },
                               [](const Concatenate& op) -> FusionRoot { return op; },
                               [](const Indexing& op) -> FusionRoot { return op; },
                               [](const SliceUpdate& op) -> FusionRoot { return op; },
                               [](const Scan& op) -> FusionRoot { return op; },
                               [](const Composite& op) -> FusionRoot { return op; },
                               [](const Collective& op) -> FusionRoot { return op; },
                               [](const auto&) -> FusionRoot { return Elementwise{}; }},
                    primitive);
}

Problem problem_for(const Primitive& primitive, std::span<const Operand> inputs,
                    const Operand& result) {
  Problem problem{root_of(primitive), {}, {result.shape()}, {result}};
  if (const auto* map = std::get_if<Map>(&primitive)) {
    problem.epilogue.expr = *map->expr;
    for (const Operand& input : inputs) {
      problem.epilogue.inputs.push_back(
          {input.dtype, broadcast_layout(input.layout, result.shape()), input.is_iota});
    }
    return problem;
  }
  for (const Operand& input : inputs) problem.prologues.push_back(plain_stage(input));
  problem.epilogue.expr = leaf_expr(ScalarOp::root, result.dtype);
  return problem;
}

const Operand* dominant_operand(std::span<const Operand> operands) {
  if (operands.empty()) return nullptr;
  return &*std::ranges::max_element(operands, {}, &Operand::distinct_bytes);
}

Problem with_merged_axes(Problem problem) {
  auto* reduction = std::get_if<Reduction>(&problem.root);
  if (reduction == nullptr && !std::holds_alternative<Elementwise>(problem.root)) return problem;

  std::vector<Layout*> loaded;
  std::vector<Layout*> all;
  for (Stage& prologue : problem.prologues) {
    for (Operand& input : prologue.inputs) loaded.push_back(&input.layout);
  }
  all = loaded;
  for (Operand& input : problem.epilogue.inputs) all.push_back(&input.layout);
  for (Operand& output : problem.outputs) all.push_back(&output.layout);

  const Shape shape = reduction != nullptr ? problem.prologues[0].shape : problem.epilogue.shape;
  const Operand* leader =
      reduction != nullptr ? dominant_operand(problem.prologues[0].inputs) : nullptr;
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
    problem.prologues[0].shape = merged_layout({shape, shape}, runs).shape;
  }
  problem.epilogue.shape =
      merged_layout({problem.epilogue.shape, problem.epilogue.shape}, runs).shape;
  for (Layout* layout : all) *layout = merged_layout(*layout, runs);
  return problem;
}

double operations_of(const Problem& problem) {
  if (const auto* composite = std::get_if<Composite>(&problem.root)) return composite->operations;
  if (const auto* op = std::get_if<Convolution>(&problem.root))
    return 2.0 * op->output.elements() * op->weight.elements() / op->weight[0];
  if (!problem.multiplies()) return 0;
  const Shape& left = problem.prologues[0].shape;
  return 2.0 * problem.epilogue.shape.elements() * left[left.rank() - 1];
}

std::string describe(const Problem& problem) {
  std::string text = root_name(problem.root);
  size_t instructions = problem.epilogue.expr.code.size();
  for (const Stage& prologue : problem.prologues) {
    text += fmt::format(" {}", prologue.shape);
    instructions += prologue.expr.code.size();
  }
  const auto* composite = std::get_if<Composite>(&problem.root);
  const bool has_parts = composite != nullptr && !composite->parts.empty();
  text += fmt::format(" -> {} {}", (has_parts ? composite->parts : problem.outputs)[0].dtype,
                      has_parts ? composite->parts[0].shape() : problem.epilogue.shape);
  if (problem.is_bare()) return text;
  return fmt::format("{} ({} in, {} out, {} instructions{})", text, problem.first_output(),
                     problem.outputs.size(), instructions, problem.side ? ", side reduction" : "");
}

void append(Key& key, const Stage& stage) {
  key.add(stage.shape, stage.inputs, stage.expr, stage.is_invariant);
}

void append(Key& key, const Problem& problem) {
  key.add(static_cast<uint8_t>(problem.root.index()));
  std::visit(
      Overloaded{[&](const Reduction& op) { key.add(op.axes, op.reducers); },
                 [&](const Fold& op) { key.add(op); }, [&](const Convolution& op) { key.add(op); },
                 [&](const Concatenate& op) { key.add(op.axis); },
                 [&](const Indexing& op) { key.add(op); },
                 [&](const SliceUpdate& op) { key.add(op.axis); },
                 [&](const Scan& op) { key.add(op); }, [&](const Composite& op) { key.add(op); },
                 [&](const Collective& op) { key.add(op); }, [](const auto&) {}},
      problem.root);
  key.add(problem.prologues, problem.epilogue, problem.outputs);
  if (!problem.origins.empty()) key.add(problem.origins);
  if (const auto& side = problem.side) {
    key.add(side->elements, side->reduction.axes, side->reduction.reducers, side->epilogue,
            side->outputs, side->factor.value_or(-1));
  }
}

}  // namespace ferry::core
