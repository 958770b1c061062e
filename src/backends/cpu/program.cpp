#include "backends/cpu/program.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace ferry::core::cpu {
namespace {

using Kind = Step::Kind;

/// Turns each instruction into steps. Some of them turn out not to be needed.
class Lowering {
 public:
  Lowering(Program& program, const Stage& stage, int first_buffer)
      : program_(program),
        stage_(stage),
        first_buffer_(first_buffer),
        uses_(stage.expr.code.size()) {
    for (const int result : stage.expr.results) ++uses_[result];
    for (const Instruction& instruction : stage.expr.code) {
      for (int i = 0; i < arity(instruction.op); ++i) ++uses_[instruction.args[i]];
    }
    for (const Instruction& instruction : stage.expr.code) values_.push_back(lower(instruction));
  }

  int step_of(int instruction) const { return values_[instruction].step; }

  /// A step that holds every lane of another in scratch.
  int copy(int step) {
    const int copied = map(simd::conversion_loop(type(step), type(step)), type(step), {step});
    program_.steps[copied].period = program_.tiling.lanes;
    return copied;
  }

 private:
  struct Value {
    int step;
    /// An i64 that is known to fit also has an i32 step, which is cheaper to compare and convert.
    int narrow_step = -1;
    /// For f32 arithmetic: what the step does to its first argument with each of the others.
    std::vector<simd::Link> chain = {};

    int narrowest() const { return narrow_step >= 0 ? narrow_step : step; }
  };

  DType type(int step) const { return program_.steps[step].type; }

  int add(const Step& step) {
    program_.steps.push_back(step);
    return static_cast<int>(program_.steps.size()) - 1;
  }

  int map(simd::MapLoop loop, DType result, const std::vector<int>& arguments) {
    Step step{.kind = Kind::map, .type = result, .loop = loop};
    for (const int argument : arguments) {
      step.arguments[step.arity++] = argument;
      step.level = std::max(step.level, program_.steps[argument].level);
      step.period = std::max(step.period, program_.steps[argument].period);
    }
    return add(step);
  }

  template <class T>
  int constant(T value) {
    std::array<T, simd::block> lanes;
    lanes.fill(value);
    const int source = static_cast<int>(program_.constants.size());
    std::memcpy(program_.constants.emplace_back().lanes, lanes.data(), sizeof lanes);
    return add({.kind = Kind::constant,
                .type = dtype_of<T>(),
                .source = source,
                .period = std::min(simd::block, program_.tiling.lanes)});
  }

  Value constant_of(DType type, double real, int64_t integer) {
    const auto narrow = static_cast<int32_t>(integer);
    switch (type) {
      case DType::f64: return {constant(real)};
      case DType::f32: return {constant(static_cast<float>(real))};
      case DType::i32: return {constant(narrow)};
      default: return {constant(integer), narrow == integer ? constant(narrow) : -1};
    }
  }

  int load(int slot, DType type) {
    const Operand& operand = stage_.inputs[slot];
    const Access access(operand.layout, program_.tiling);
    const bool borrows = !operand.is_iota && operand.dtype == type && access.is_contiguous();
    const int source = static_cast<int>(program_.transfers.size());
    program_.transfers.push_back(
        {operand.is_iota ? -1 : first_buffer_ + slot, access,
         operand.is_iota ? simd::iota_loop(type) : simd::load_loop(operand.dtype)});
    return add({.kind = borrows ? Kind::borrow : Kind::load,
                .type = type,
                .source = source,
                .level = access.level,
                .period = access.period});
  }

  Value input(int slot) {
    const Operand& operand = stage_.inputs[slot];
    const bool fits = operand.is_iota && buffer_extent(operand.layout) <= INT32_MAX;
    return {load(slot, compute_type(operand.dtype)), fits ? load(slot, DType::i32) : -1};
  }

  Value cast(const Value& value, DType dtype) {
    const int from = value.narrowest();
    if (dtype == DType::boolean) {
      const int zero = constant_of(type(from), 0, 0).step;
      return {map(simd::operation_loop(ScalarOp::not_equal, type(from)), DType::i32, {from, zero})};
    }
    const DType to = compute_type(dtype);
    int step = type(from) == to ? from : map(simd::conversion_loop(type(from), to), to, {from});
    if (dtype != to) step = map(simd::narrowing_loop(dtype), to, {step});
    return {step, to == DType::i64 && type(from) == DType::i32 ? from : -1};
  }

  std::array<int, 2> compared(const Instruction& comparison) const {
    const Value& a = values_[comparison.args[0]];
    const Value& b = values_[comparison.args[1]];
    if (a.narrow_step >= 0 && b.narrow_step >= 0) return {a.narrow_step, b.narrow_step};
    return {a.step, b.step};
  }

  int select(const Instruction& instruction) {
    const int yes = step_of(instruction.args[1]);
    const int no = step_of(instruction.args[2]);
    const Instruction& test = stage_.expr.code[instruction.args[0]];
    if (is_comparison(test.op)) {
      const auto [a, b] = compared(test);
      if (size_of(type(a)) == size_of(type(yes))) {
        return map(simd::compare_and_select_loop(test.op, type(a)), type(yes), {a, b, yes, no});
      }
    }
    return map(simd::operation_loop(ScalarOp::select, type(yes)), type(yes),
               {step_of(instruction.args[0]), yes, no});
  }

  /// A sum, difference or product in f32. It joins the loop that makes one of its arguments, if
  /// nothing else needs that argument and it changes as often.
  Value arithmetic(const Instruction& instruction) {
    const auto link_from = [&](int side) {
      if (instruction.op == ScalarOp::add) return simd::Link::add;
      if (instruction.op == ScalarOp::multiply) return simd::Link::multiply;
      return side == 0 ? simd::Link::subtract : simd::Link::subtract_from;
    };
    for (const int side : {0, 1}) {
      std::vector<simd::Link> chain = values_[instruction.args[side]].chain;
      const Step& inner = program_.steps[step_of(instruction.args[side])];
      const int other = step_of(instruction.args[1 - side]);
      if (chain.empty() || uses_[instruction.args[side]] > 1 ||
          inner.level < program_.steps[other].level ||
          inner.period < program_.steps[other].period) {
        continue;
      }
      chain.push_back(link_from(side));
      std::vector arguments(inner.arguments.begin(), inner.arguments.begin() + inner.arity);
      arguments.push_back(other);
      if (const simd::MapLoop loop = simd::chain_loop(chain)) {
        return {.step = map(loop, DType::f32, arguments), .chain = chain};
      }
    }
    return {.step = map(simd::operation_loop(instruction.op, DType::f32), DType::f32,
                        {step_of(instruction.args[0]), step_of(instruction.args[1])}),
            .chain = {link_from(0)}};
  }

  Value lower(const Instruction& instruction) {
    const auto& [op, dtype, args, payload] = instruction;
    const DType result = compute_type(dtype);
    switch (op) {
      case ScalarOp::input: return input(static_cast<int>(payload));
      case ScalarOp::constant: return constant_of(result, instruction.real(), payload);
      case ScalarOp::cast: return cast(values_[args[0]], dtype);
      case ScalarOp::select: return {select(instruction)};
      case ScalarOp::root:
        return {add({.kind = Kind::root,
                     .type = result,
                     .source = static_cast<int>(payload),
                     .level = stage_.shape.rank(),
                     .period = program_.tiling.lanes})};
      default: break;
    }
    if (is_comparison(op)) {
      const auto [a, b] = compared(instruction);
      return {map(simd::operation_loop(op, type(a)), result, {a, b})};
    }
    if (result == DType::f32 && op >= ScalarOp::add && op <= ScalarOp::multiply) {
      return arithmetic(instruction);
    }
    const simd::MapLoop loop = simd::operation_loop(op, result);
    if (arity(op) == 1) return {map(loop, result, {step_of(args[0])})};
    return {map(loop, result, {step_of(args[0]), step_of(args[1])})};
  }

  Program& program_;
  const Stage& stage_;
  int first_buffer_;
  std::vector<int> uses_;  ///< For each instruction, as is the next.
  std::vector<Value> values_;
};

/// Drops the steps that no result needs, and orders the rest by level.
void schedule(Program& program) {
  const std::vector<Step> steps = std::move(program.steps);
  std::vector<bool> needed(steps.size());
  for (const int result : program.results) needed[result] = true;
  for (size_t index = steps.size(); index-- > 0;) {
    if (!needed[index]) continue;
    for (int i = 0; i < steps[index].arity; ++i) needed[steps[index].arguments[i]] = true;
  }
  program.steps.clear();
  std::vector<int> renumbered(steps.size());
  for (int level = 0; level < std::ssize(program.first_step_of_level); ++level) {
    program.first_step_of_level[level] = static_cast<int>(program.steps.size());
    for (size_t index = 0; index < steps.size(); ++index) {
      if (!needed[index] || steps[index].level != level) continue;
      renumbered[index] = static_cast<int>(program.steps.size());
      Step& step = program.steps.emplace_back(steps[index]);
      for (int i = 0; i < step.arity; ++i) step.arguments[i] = renumbered[step.arguments[i]];
      if (step.period < program.tiling.lanes) step.mask = step.period - 1;
    }
  }
  for (int& result : program.results) result = renumbered[result];
}

/// Gives each step a place in scratch, reusing those of values that are no longer needed.
void place_values(Program& program) {
  std::vector<Step>& steps = program.steps;
  constexpr int never = INT32_MAX;
  std::vector<int> last_use(steps.size());
  for (int index = 0; index < std::ssize(steps); ++index) {
    for (int i = 0; i < steps[index].arity; ++i) {
      const int argument = steps[index].arguments[i];
      last_use[argument] = steps[argument].level == steps[index].level ? index : never;
    }
  }
  for (const int result : program.results) last_use[result] = never;

  // A step may overwrite its own argument only if their lanes coincide.
  std::map<std::pair<int, int64_t>, std::vector<int64_t>> free_places;
  const auto places_for = [&](const Step& step) -> std::vector<int64_t>& {
    return free_places[{size_of(step.type), step.period}];
  };
  for (int index = 0; index < std::ssize(steps); ++index) {
    Step& step = steps[index];
    if (!step.has_loop()) continue;
    for (int i = 0; i < step.arity; ++i) {
      const Step& argument = steps[step.arguments[i]];
      if (last_use[step.arguments[i]] != index || !argument.has_loop()) continue;
      last_use[step.arguments[i]] = never;
      places_for(argument).push_back(argument.place);
    }
    std::vector<int64_t>& places = places_for(step);
    if (places.empty()) {
      places.push_back(program.scratch_bytes);
      program.scratch_bytes += round_up(step.period * size_of(step.type), cache_line);
    }
    step.place = places.back();
    places.pop_back();
  }
}

}  // namespace

Program compile_stage(const Stage& stage, std::span<const Operand> outputs, const Tiling& tiling,
                      int first_buffer) {
  Program program(tiling);
  Lowering lowering(program, stage, first_buffer);
  for (const int result : stage.expr.results) program.results.push_back(lowering.step_of(result));

  for (size_t i = 0; i < outputs.size(); ++i) {
    const int buffer = first_buffer + static_cast<int>(stage.inputs.size() + i);
    program.outputs.push_back(
        {buffer, Access(outputs[i].layout, tiling), simd::store_loop(outputs[i].dtype)});
    int& result = program.results[i];
    // Storing another output could overwrite what a borrowed result points at.
    const bool is_exposed = program.steps[result].kind == Kind::borrow && outputs.size() > 1;
    if (is_exposed || program.steps[result].period < tiling.lanes) result = lowering.copy(result);
  }
  if (outputs.size() == 1) {
    Step& last = program.steps[program.results[0]];
    program.writes_directly = last.has_loop() && last.type == outputs[0].dtype &&
                              program.outputs[0].access.is_contiguous();
    if (program.writes_directly) last.level = stage.shape.rank();
  }
  schedule(program);
  place_values(program);
  for (const Step& step : program.steps) {
    if (step.kind != Kind::borrow && step.kind != Kind::load) continue;
    const int buffer = program.transfers[step.source].buffer;
    if (buffer >= 0)
      add_stream(program.streams, buffer, stage.inputs[buffer - first_buffer], tiling);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    add_stream(program.streams, program.outputs[i].buffer, outputs[i], tiling);
  }
  return program;
}

}  // namespace ferry::core::cpu
