#include "backends/cpu/program.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

namespace ferry::core::cpu {
namespace {

using Kind = Step::Kind;
using simd::Link;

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

  /// The same, for a result that is only stored.
  int step_to_store(int instruction, DType dtype) const {
    const Value& value = values_[instruction];
    const bool is_alike = stage_.expr.code[instruction].dtype == dtype;
    return value.wide_step >= 0 && is_alike ? value.wide_step : value.step;
  }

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
    /// For a cast to 8 or 16 bits, the step before it rounds or wraps, which storing does anyway.
    int wide_step = -1;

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

  Value cast(int instruction, DType dtype) {
    const int from = values_[instruction].narrowest();
    if (dtype == DType::boolean) {
      const int zero = constant_of(type(from), 0, 0).step;
      return {map(simd::operation_loop(ScalarOp::not_equal, type(from)), DType::i32, {from, zero})};
    }
    const DType to = compute_type(dtype);
    if (type(from) == DType::i32 && dtype == DType::f32)
      return {linked(from, false, Link::from_integer, {})};
    int step = from;
    if (type(from) == DType::f32 && to == DType::i32) {
      step = linked(from, can_join(instruction, {}), Link::to_integer, {});
      program_.steps[step].type = to;
    } else if (type(from) != to) {
      step = map(simd::conversion_loop(type(from), to), to, {from});
    }
    if (dtype == DType::bf16) {
      const bool joins = step == step_of(instruction) && can_join(instruction, {});
      return {linked(step, joins, Link::round_to_bf16, {}), -1, step};
    }
    if (dtype != to) return {map(simd::narrowing_loop(dtype), to, {step}), -1, step};
    return {step, to == DType::i64 && type(from) == DType::i32 ? from : -1};
  }

  /// Can the chain that makes this value go on, with these other steps? Nothing else may need the
  /// value, and it has to change as often as they do.
  bool can_join(int instruction, const std::vector<int>& others, int uses = 1) const {
    const Step& chain = program_.steps[step_of(instruction)];
    return !chain.links.empty() && uses_[instruction] == uses &&
           chain.arity + std::ssize(others) <= Step::most_arguments &&
           std::ranges::all_of(others, [&](int other) {
             return chain.level >= program_.steps[other].level &&
                    chain.period >= program_.steps[other].period;
           });
  }

  /// A chain that starts from a step, or else is that step with one more link.
  int linked(int start, bool joins, Link link, const std::vector<int>& others) {
    const Step earlier = program_.steps[start];
    std::vector<int> arguments = {start};
    if (joins)
      arguments.assign(earlier.arguments.begin(), earlier.arguments.begin() + earlier.arity);
    arguments.insert(arguments.end(), others.begin(), others.end());
    const int step = map(nullptr, DType::f32, arguments);
    if (joins) program_.steps[step].links = earlier.links;
    program_.steps[step].links.push_back(link);
    return step;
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
      if (type(a) == DType::f32 && type(yes) == DType::f32 && test.op <= ScalarOp::less_equal)
        return linked_choice(instruction, test);
      if (size_of(type(a)) == size_of(type(yes))) {
        return map(simd::compare_and_select_loop(test.op, type(a)), type(yes), {a, b, yes, no});
      }
    }
    return map(simd::operation_loop(ScalarOp::select, type(yes)), type(yes),
               {step_of(instruction.args[0]), yes, no});
  }

  int linked_choice(const Instruction& choice, const Instruction& test) {
    const auto twin = [&](Link strict) {
      return static_cast<Link>(static_cast<int>(strict) + (test.op == ScalarOp::less_equal));
    };
    const int yes = choice.args[1], no = choice.args[2];
    for (const int side : {0, 1}) {
      if (test.args[side] != no) continue;
      const std::vector others = {step_of(test.args[1 - side]), step_of(yes)};
      return linked(step_of(no), uses_[choice.args[0]] == 1 && can_join(no, others, 2),
                    twin(side == 0 ? Link::replace_if_below : Link::replace_if_above), others);
    }
    std::vector others = {step_of(test.args[0]), step_of(test.args[1]), step_of(no)};
    if (can_join(yes, others)) return linked(step_of(yes), true, twin(Link::keep_if_less), others);
    others.back() = step_of(yes);
    return linked(step_of(no), can_join(no, others), twin(Link::replace_if_less), others);
  }

  /// For f32.
  int arithmetic(const Instruction& instruction) {
    const auto [op, dtype, args, payload] = instruction;
    const bool is_turned = op <= ScalarOp::multiply && !can_join(args[0], {step_of(args[1])}) &&
                           can_join(args[1], {step_of(args[0])});
    Link link = op == ScalarOp::maximum ? Link::maximum : Link::minimum;
    if (const Instruction& bound = stage_.expr.code[args[1]];
        bound.op == ScalarOp::constant && !std::isnan(bound.real()))
      link = op == ScalarOp::maximum ? Link::at_least : Link::at_most;
    if (op == ScalarOp::add) link = Link::add;
    if (op == ScalarOp::subtract) link = is_turned ? Link::subtract_from : Link::subtract;
    if (op == ScalarOp::multiply) link = Link::multiply;
    if (op == ScalarOp::divide) link = Link::divide;
    const int start = args[is_turned ? 1 : 0], other = step_of(args[is_turned ? 0 : 1]);
    return linked(step_of(start), can_join(start, {other}), link, {other});
  }

  Value lower(const Instruction& instruction) {
    const auto& [op, dtype, args, payload] = instruction;
    const DType result = compute_type(dtype);
    switch (op) {
      case ScalarOp::input: return input(static_cast<int>(payload));
      case ScalarOp::constant: return constant_of(result, instruction.real(), payload);
      case ScalarOp::cast: return cast(args[0], dtype);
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
    if (result == DType::f32 && op >= ScalarOp::add && op <= ScalarOp::minimum &&
        op != ScalarOp::power) {
      return {arithmetic(instruction)};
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
      program.masks.push_back(step.period < program.tiling.lanes ? step.period - 1 : -1);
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
    result = lowering.step_to_store(stage.expr.results[i], outputs[i].dtype);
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
