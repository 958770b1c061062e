#include "autotune/expectation.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/arithmetic.hpp"
#include "base/dtypes.hpp"
#include "ir/contraction.hpp"
#include "reference/reference.hpp"

namespace ferry::core {
namespace {

using reference::Number;

enum class Values : uint8_t {
  either_sign,  ///< -2, -1, 1 or 2
  positive,     ///< 1 to 4
  truths,       ///< 0 or 1
};

constexpr uint64_t hash_factor = 0x9e3779b97f4a7c15;

/// Where a buffer's part of the hashed sequence starts.
constexpr int64_t hash_start(int buffer) { return (buffer + 1) * int64_t{1000003}; }

int64_t value_at(Values values, int buffer, int64_t position) {
  const uint64_t mixed = static_cast<uint64_t>(hash_start(buffer) + position) * hash_factor;
  const auto bits = static_cast<int64_t>((mixed ^ (mixed >> 32)) * hash_factor >> 62);
  if (values == Values::either_sign) return bits - 2 + (bits >> 1);
  return values == Values::positive ? bits + 1 : bits & 1;
}

/// `value_at` for a device. `count` is the start plus the position.
Term value_at(Values values, Term count) {
  using enum ScalarOp;
  ExprBuilder& b = *count.builder;
  const auto with = [&](ScalarOp op, Term a, uint64_t number) {
    return b.apply(op, a, b.integer(static_cast<int64_t>(number), a.dtype()));
  };
  const Term mixed = with(multiply, count, hash_factor);
  const Term folded = b.apply(bit_xor, mixed, with(shift_right, mixed, 32));
  const Term bits = b.cast(with(shift_right, with(multiply, folded, hash_factor), 62), DType::i32);
  if (values == Values::either_sign) {
    return b.apply(add, with(subtract, bits, 2), with(shift_right, bits, 1));
  }
  return with(values == Values::positive ? add : bit_and, bits, 1);
}

/// The argument that the operation wants positive, or -1.
int delicate_argument(ScalarOp op) {
  using enum ScalarOp;
  if (op == sqrt || op == log || op == log1p || op == power) return 0;
  return op == divide || op == shift_right ? 1 : -1;
}

/// Inputs on the way to a square root or the like are positive, or most results would be NaN.
void add_values(const Stage& stage, std::vector<Values>& all) {
  const std::vector<Instruction>& code = stage.expr.code;
  std::vector<bool> is_delicate(code.size());
  std::vector<Values> values(stage.inputs.size(), Values::either_sign);
  for (size_t index = code.size(); index-- > 0;) {
    const auto& [op, dtype, args, payload] = code[index];
    for (int arg = 0; arg < arity(op); ++arg) {
      if (is_delicate[index] || arg == delicate_argument(op)) is_delicate[args[arg]] = true;
    }
    if (op != ScalarOp::input) continue;
    if (is_delicate[index] || dtype == DType::u8) values[payload] = Values::positive;
    if (dtype == DType::boolean) values[payload] = Values::truths;
  }
  all.insert(all.end(), values.begin(), values.end());
}

std::vector<Values> values_of_inputs(const Problem& problem) {
  std::vector<Values> values;
  for (const Stage& prologue : problem.prologues) add_values(prologue, values);
  add_values(problem.epilogue, values);
  if (problem.side) {
    values.resize(problem.end_of_outputs());
    add_values(problem.side->epilogue, values);
  }
  return values;
}

std::vector<Shape> sampled_indices(const Shape& shape, int64_t count) {
  std::set<int64_t> numbers = {0, shape.elements() - 1};
  if (count >= shape.elements()) {
    for (int64_t number = 0; number < shape.elements(); ++number) numbers.insert(number);
  }
  for (uint64_t draws = 0; std::ssize(numbers) < std::min(count, shape.elements());) {
    int64_t number = 0;
    for (const int64_t size : shape) {
      const uint64_t bits = mix_bits(++draws * hash_factor);
      const int64_t anywhere = static_cast<int64_t>(bits >> 8) % size;
      number = number * size + (bits % 6 == 0 ? 0 : bits % 6 == 1 ? size - 1 : anywhere);
    }
    numbers.insert(number);
  }
  std::vector<Shape> indices;
  for (int64_t number : numbers) {
    Shape& index = indices.emplace_back(shape);
    for (int axis = shape.rank() - 1; axis >= 0; number /= shape[axis--]) {
      index[axis] = number % shape[axis];
    }
  }
  return indices;
}

int64_t position_of(const Layout& layout, const Shape& index) {
  int64_t position = layout.offset;
  for (int axis = 0; axis < index.rank(); ++axis) position += index[axis] * layout.strides[axis];
  return position;
}

bool has_op(const Stage& stage, bool (*test)(ScalarOp)) {
  return std::any_of(stage.expr.code.begin(), stage.expr.code.end(),
                     [&](const Instruction& instruction) { return test(instruction.op); });
}

bool computes(ScalarOp op) { return op != ScalarOp::input && op != ScalarOp::cast; }

bool can_make_nan(ScalarOp op) {
  return delicate_argument(op) >= 0 || op == ScalarOp::exp || op == ScalarOp::expm1;
}

/// How far a sound algorithm's sum may be from the true one, as a share of a typical sum.
double noise_of(const Problem& problem, const Demands& demands) {
  const DType dtype = problem.prologues[0].expr.dtype();
  // Winograd's transforms magnify what TF32 rounds away.
  if (demands.allow_tf32 && dtype == DType::f32) return 0x1p-6;
  const bool rounds_factors =
      std::any_of(problem.prologues.begin(), problem.prologues.end(),
                  [](const Stage& prologue) { return has_op(prologue, computes); });
  return rounds_factors ? std::max(4 * epsilon_of(dtype), 0x1p-10) : 0x1p-14;
}

double as_real(Number number, DType dtype) {
  return is_floating(dtype) ? number.real : static_cast<double>(number.integer);
}

double rounded(double value, DType dtype) {
  double memory = 0;
  reference::write_number(&memory, dtype, 0, {value});
  return reference::read_number(&memory, dtype, 0).real;
}

/// Carries the doubt about the fusion root's result through the epilogue, which may magnify it.
class StoreRanges {
 public:
  StoreRanges(const Problem& problem, const reference::Reader& read)
      : problem_(problem), read_(read), every_step_{problem.epilogue.expr.code} {
    for (int step = 0; step < std::ssize(every_step_.code); ++step)
      every_step_.results.push_back(step);
  }

  /// Adds nothing where f32 would overflow or underflow, since the f64 reference cannot judge that.
  void add_samples(const Shape& index, const std::vector<Number>& roots,
                   const std::function<double(double root)>& doubt_about,
                   std::vector<Sample>& samples) const {
    const std::vector<Number> inputs = inputs_at(index);
    std::vector<std::vector<Number>> outcomes = {reference::evaluate(every_step_, inputs, roots)};
    for (int signs = 0; signs < 1 << roots.size(); ++signs) {
      std::vector<Number> tried = roots;
      for (size_t slot = 0; slot < roots.size(); ++slot)
        tried[slot].real += (signs >> slot & 1 ? 1 : -1) * doubt_about(roots[slot].real);
      outcomes.push_back(reference::evaluate(every_step_, inputs, tried));
    }
    if (!std::ranges::all_of(outcomes, [&](const auto& steps) { return stays_in_range(steps); }))
      return;
    for (int output = 0; output < std::ssize(problem_.outputs); ++output) {
      const Operand& operand = problem_.outputs[output];
      const auto outcome = [&](int number) {
        return as_real(outcomes[number][problem_.epilogue.expr.results[output]], operand.dtype);
      };
      double lowest = outcome(0), highest = lowest;
      for (int number = 1; number < std::ssize(outcomes); ++number) {
        lowest = std::min(lowest, outcome(number));
        highest = std::max(highest, outcome(number));
      }
      if (is_floating(operand.dtype)) {
        // For a turning point between them, and for the epilogue's own rounding.
        const double slack = (highest - lowest) / 4 + 0x1p-17 * (std::abs(outcome(0)) + 1);
        lowest = rounded(lowest - slack, operand.dtype);
        highest = rounded(highest + slack, operand.dtype);
      }
      samples.push_back(
          {output, index, position_of(operand.layout, index), lowest, outcome(0), highest});
    }
  }

 private:
  std::vector<Number> inputs_at(const Shape& index) const {
    std::vector<Number> inputs;
    int buffer = problem_.first_buffer(problem_.prologues.size());
    for (const Operand& input : problem_.epilogue.inputs) {
      const int64_t position = position_of(input.layout, index);
      inputs.push_back(input.is_iota ? Number{0, position} : read_(buffer, input.dtype, position));
      ++buffer;
    }
    return inputs;
  }

  bool stays_in_range(const std::vector<Number>& steps) const {
    for (size_t step = 0; step < steps.size(); ++step) {
      const Instruction& instruction = every_step_.code[step];
      if (instruction.op == ScalarOp::constant || !is_floating(instruction.dtype)) continue;
      const double size = std::abs(steps[step].real);
      if (size != 0 && !(size > 1e-36 && size < 1e36)) return false;
    }
    return true;
  }

  const Problem& problem_;
  const reference::Reader& read_;
  Expr every_step_;
};

}  // namespace

Problem input_maker(const Problem& problem, int buffer, int64_t elements) {
  const DType dtype = problem.operands()[buffer].dtype;
  const Layout line = row_major_layout({elements});
  const Operand count{DType::i64, {line.shape, line.strides, hash_start(buffer)}, true};
  ExprBuilder builder;
  const Term value = value_at(values_of_inputs(problem)[buffer], builder.input(0, DType::i64));
  return {.epilogue = {line.shape, {count}, builder.finish(builder.cast(value, dtype))},
          .outputs = {{dtype, line}}};
}

int64_t terms_per_result(const Problem& problem) {
  if (const auto* reduction = std::get_if<Reduction>(&problem.root)) {
    return picked(problem.prologues[0].shape, reduction->axes).elements();
  }
  int64_t most = 1;
  for (const Contraction& part : contractions_of(problem))
    most = std::max(most, part.size(Role::k));
  return most;
}

Expectation expectation_for(const Problem& problem, const Demands& demands, Effort effort) {
  const std::vector<Values> values = values_of_inputs(problem);
  const reference::Reader read = [&](int buffer, DType /*dtype*/, int64_t position) {
    const int64_t value = value_at(values[buffer], buffer, position);
    return Number{static_cast<double>(value), value};
  };
  const DType dtype = problem.root_dtype();
  ExprBuilder builder;
  std::vector<Term> leaves = {builder.root(0, dtype)};
  if (problem.partner_distance() > 0) leaves.push_back(builder.root(1, dtype));
  Problem unfinished = without_side(problem);
  unfinished.epilogue = {problem.epilogue.shape, {}, builder.finish(leaves)};
  // A cast leaves these values as they are, and the reference is much faster without it.
  for (Stage& prologue : unfinished.prologues) {
    if (!has_op(prologue, computes) && prologue.inputs.size() == 1 && !prologue.inputs[0].is_iota &&
        prologue.expr.code.size() == 2 && is_floating(prologue.inputs[0].dtype)) {
      prologue = plain_stage(prologue.inputs[0]);
    }
  }

  const int64_t terms = terms_per_result(problem);
  const std::vector<Shape> indices = sampled_indices(
      problem.epilogue.shape, std::clamp<int64_t>(effort.terms / terms, 3, effort.results));
  std::vector<std::vector<Number>> roots;
  double squares = 0;
  for (const Shape& index : indices) {
    const double root = roots.emplace_back(reference::outputs_at(unfinished, read, index))[0].real;
    if (std::isfinite(root)) squares += root * root;
  }
  const double typical = std::sqrt(std::max<double>(squares / std::ssize(roots), terms));
  const double noise = noise_of(problem, demands) * typical;
  // An epilogue that goes on from the fusion root's result may round it, or what it makes of it,
  // first.
  const double rounding = problem.epilogue.expr.is_just(ScalarOp::root)
                              ? 0
                              : epsilon_of(problem.prologues[0].expr.dtype()) / 2;

  Expectation expectation;
  const StoreRanges ranges(problem, read);
  const auto doubt_about = [&](double root) { return noise + rounding * std::abs(root); };
  for (size_t i = 0; i < indices.size(); ++i)
    ranges.add_samples(indices[i], roots[i], doubt_about, expectation.samples);
  expectation.excludes_nan =
      expectation.samples.size() == indices.size() * problem.outputs.size() &&
      !has_op(problem.epilogue, can_make_nan) &&
      std::none_of(problem.prologues.begin(), problem.prologues.end(),
                   [](const Stage& prologue) { return has_op(prologue, can_make_nan); });
  return expectation;
}

}  // namespace ferry::core
