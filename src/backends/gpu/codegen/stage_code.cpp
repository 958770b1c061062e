#include "backends/gpu/codegen/stage_code.hpp"

#include <algorithm>
#include <numeric>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/math.hpp"

namespace ferry::core::gpu {
namespace {

Value operate(const Instruction& instruction, const Value& a, const Value& b, const Value& c,
              Tolerance tolerance) {
  const bool is_rough = tolerance != Tolerance::none && a.type == Type::f32;
  switch (instruction.op) {
    case ScalarOp::cast: return cast(a, instruction.dtype);
    case ScalarOp::negate: return -a;
    case ScalarOp::abs: return abs(a);
    case ScalarOp::floor: return floor(a);
    case ScalarOp::sqrt: return sqrt(a);
    case ScalarOp::exp: return is_rough ? rough_exp(a) : exp(a);
    case ScalarOp::expm1: return expm1(a);
    case ScalarOp::log: return log(a);
    case ScalarOp::log1p: return log1p(a);
    case ScalarOp::tanh: return tanh(a);
    case ScalarOp::sigmoid: return is_rough ? rough_sigmoid(a) : sigmoid(a);
    case ScalarOp::erf: return is_rough && tolerance == Tolerance::absolute ? rough_erf(a) : erf(a);
    case ScalarOp::sin: return sin(a);
    case ScalarOp::cos: return cos(a);
    case ScalarOp::add: return a + b;
    case ScalarOp::subtract: return a - b;
    case ScalarOp::multiply: return a * b;
    case ScalarOp::divide: return a / b;
    case ScalarOp::power: return pow(a, b);
    case ScalarOp::maximum: return larger_or_nan(a, b);
    case ScalarOp::minimum: return smaller_or_nan(a, b);
    case ScalarOp::bit_and: return a & b;
    case ScalarOp::bit_or: return a | b;
    case ScalarOp::bit_xor: return a ^ b;
    case ScalarOp::shift_right: return a >> b;
    case ScalarOp::less: return convert(a < b, Type::i32);
    case ScalarOp::less_equal: return convert(a <= b, Type::i32);
    case ScalarOp::equal: return convert(a == b, Type::i32);
    case ScalarOp::not_equal: return convert(a != b, Type::i32);
    default: return select(a != 0, b, c);
  }
}

Values constants_of(const Expr& expr) {
  Values constants;
  for (const Instruction& instruction : expr.code) {
    Value& constant = constants.emplace_back();
    if (instruction.op != ScalarOp::constant) continue;
    const Value number =
        is_floating(instruction.dtype) ? Value(instruction.real()) : Value(instruction.payload);
    constant = Kernel::current().parameter(convert(number, type_for(instruction.dtype)));
  }
  return constants;
}

std::vector<Tolerance> tolerances_for(const Mapping& mapping) {
  if (!Kernel::current().target().has_fast_exp2) return {};
  std::vector<bool> are_rounded(mapping.expr->results.size(), mapping.may_be_rough);
  for (size_t output = mapping.inputs; output < mapping.operands.size(); ++output) {
    if (is_half(mapping.operands[output].dtype)) are_rounded[output - mapping.inputs] = true;
  }
  return tolerances_of(*mapping.expr, are_rounded);
}

}  // namespace

Position operator+(const Position& a, const Position& b) {
  Position sum;
  for (size_t i = 0; i < a.forms.size(); ++i) sum.forms.push_back(a.forms[i] + b.forms[i]);
  return sum;
}

StageCode::StageCode(const Mapping& mapping, Lanes lanes)
    : mapping_(mapping),
      lanes_(lanes),
      limits_(sizes(mapping.limits)),
      constants_(constants_of(*mapping.expr)),
      tolerances_(tolerances_for(mapping)) {
  if (mapping.side_elements != nullptr) side_constants_ = constants_of(*mapping.side_elements);
  for (const Affine& form : mapping.forms) {
    starts_.push_back(size(form.start));
    steps_.push_back(sizes(form.steps));
  }
}

Position StageCode::travel(const std::vector<int>& loops, const Values& indices) const {
  Position position;
  for (const Values& steps : steps_) {
    Value& sum = position.forms.emplace_back();
    for (size_t i = 0; i < loops.size(); ++i) sum = sum + indices[i] * steps[loops[i]];
  }
  return position;
}

Position StageCode::at(const Values& indices) const {
  std::vector<int> loops(indices.size());
  std::iota(loops.begin(), loops.end(), 0);
  return origin() + travel(loops, indices);
}

Value StageCode::is_inside(const Position& position, Value guard) const {
  for (size_t i = 0; i < limits_.size(); ++i) {
    guard = guard & is_within(position.forms[mapping_.operands.size() + i], limits_[i]);
  }
  return guard;
}

bool StageCode::is_vector(size_t operand) const {
  return lanes_.width == 1 || mapping_.forms[operand].runs_along(lanes_.loop, lanes_.width);
}

Value StageCode::lane_address(size_t operand, Value address, int lane) const {
  return lane == 0 ? address : address + steps_[operand][lanes_.loop] * lane;
}

Values StageCode::read(size_t operand, Value address, Value guard) const {
  const Operand& input = mapping_.operands[operand];
  if (!input.is_iota && is_vector(operand)) {
    return load_words(region(operand), address, input.dtype, lanes_.width, guard);
  }
  Values values;
  for (int lane = 0; lane < lanes_.width; ++lane) {
    if (lane > 0 && steps_[operand][lanes_.loop].is(0)) {
      values.push_back(values[0]);
    } else if (input.is_iota) {
      values.push_back(convert(lane_address(operand, address, lane), Type::i64));
    } else {
      const Value place = lane_address(operand, address, lane);
      values.push_back(load_elements(region(operand), place, input.dtype, 1, guard)[0]);
    }
  }
  return values;
}

StageCode::Fetched StageCode::fetch_still(const Position& position, Value guard,
                                          const std::vector<int>& loops, Fetched known) const {
  known.resize(mapping_.inputs);
  for (size_t operand = 0; operand < mapping_.inputs; ++operand) {
    const auto moves = [&](int loop) { return mapping_.forms[operand].steps[loop] != 0; };
    if (known[operand].empty() && std::none_of(loops.begin(), loops.end(), moves))
      known[operand] = fetch_one(operand, position, guard);
  }
  return known;
}

Values StageCode::as_fetched(size_t operand, Values values) const {
  const DType dtype = mapping_.operands[operand].dtype;
  if (size_of(dtype) >= 4) return values;
  const Values words = packed(values, dtype);
  return is_vector(operand) ? words : unpacked(words, dtype, lanes_.width);
}

StageCode::Fetched StageCode::fetch(const Position& position, Value guard, Fetched known) const {
  known.resize(mapping_.inputs);
  for (size_t operand = 0; operand < mapping_.inputs; ++operand) {
    if (known[operand].empty()) known[operand] = read(operand, position.forms[operand], guard);
  }
  return known;
}

LaneValues StageCode::inputs_of(const Fetched& fetched) const {
  LaneValues inputs = fetched;
  for (size_t operand = 0; operand < inputs.size(); ++operand) {
    const Operand& input = mapping_.operands[operand];
    if (!input.is_iota && is_vector(operand))
      inputs[operand] = unpacked(fetched[operand], input.dtype, lanes_.width);
  }
  return inputs;
}

LaneValues StageCode::evaluate(const Position& position, Value guard,
                               const LaneValues& roots) const {
  return evaluate_fetched(fetch(position, guard), roots);
}

LaneValues StageCode::evaluate_fetched(const Fetched& fetched, const LaneValues& roots) const {
  return computed(*mapping_.expr, constants_, inputs_of(fetched), roots, tolerances_);
}

LaneValues StageCode::computed(const Expr& expr, const Values& constants, const LaneValues& inputs,
                               const LaneValues& roots,
                               const std::vector<Tolerance>& tolerances) const {
  LaneValues results(expr.results.size());
  for (int lane = 0; lane < lanes_.width; ++lane) {
    Values values = constants;
    for (size_t i = 0; i < values.size(); ++i) {
      const Instruction& instruction = expr.code[i];
      const auto [a, b, c] = instruction.args;
      if (instruction.op == ScalarOp::input) {
        values[i] = inputs[instruction.payload][lane];
      } else if (instruction.op == ScalarOp::root) {
        values[i] = convert(roots[instruction.payload][lane], type_for(instruction.dtype));
      } else if (const int factors = product_to_contract(expr, i, tolerances); factors >= 0) {
        const Instruction& product = expr.code[factors];
        values[i] =
            fma(values[product.args[0]], values[product.args[1]], values[factors == a ? b : a]);
      } else if (instruction.op != ScalarOp::constant) {
        values[i] = operate(instruction, values[a], values[b], values[c],
                            tolerances.empty() ? Tolerance::none : tolerances[i]);
      }
    }
    for (size_t i = 0; i < results.size(); ++i) results[i].push_back(values[expr.results[i]]);
  }
  return results;
}

Values StageCode::evaluate_or_zero(const Position& position, Value guard) const {
  guard = is_inside(position, guard);
  Values values = evaluate(position, guard)[0];
  // A guarded load gives zero already, but an expression of that zero need not.
  if (mapping_.is_plain()) return values;
  for (Value& value : values) value = select(guard, value, convert(0, value.type));
  return values;
}

void StageCode::write(const Position& position, Value guard, const LaneValues& roots) const {
  guard = is_inside(position, guard);
  write_fetched(position, guard, fetch(position, guard), roots);
}

LaneValues StageCode::write_fetched(const Position& position, Value guard, const Fetched& fetched,
                                    const LaneValues& roots) const {
  const LaneValues results = evaluate_fetched(fetched, roots);
  write_results(position, guard, results);
  return mapping_.side_elements != nullptr ? side_elements(fetched, results) : LaneValues();
}

void StageCode::write_results(const Position& position, Value guard,
                              const LaneValues& results) const {
  for (size_t i = 0; i < results.size(); ++i) {
    const size_t operand = mapping_.inputs + i;
    const DType dtype = mapping_.operands[operand].dtype;
    const Value address = position.forms[operand];
    if (is_vector(operand)) {
      store_elements(region(operand), address, dtype, results[i], guard);
      continue;
    }
    for (int lane = 0; lane < lanes_.width; ++lane) {
      store_elements(region(operand), lane_address(operand, address, lane), dtype,
                     {results[i][lane]}, guard);
    }
  }
}

LaneValues StageCode::side_elements(const Fetched& fetched, LaneValues results) const {
  for (size_t i = 0; i < results.size(); ++i) {
    const DType dtype = mapping_.operands[mapping_.inputs + i].dtype;
    if (size_of(dtype) < 4) results[i] = unpacked(packed(results[i], dtype), dtype, lanes_.width);
  }
  return computed(*mapping_.side_elements, side_constants_, inputs_of(fetched), results, {});
}

}  // namespace ferry::core::gpu
