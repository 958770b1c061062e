#include "ir/attention.hpp"

#include <bit>
#include <cmath>

namespace ferry::core {
namespace {

using Op = ScalarOp;

Term call(Op op, Term a, Term b = {}, Term c = {}) { return a.builder->apply(op, a, b, c); }
Term number(Term like, double value) { return like.builder->real(value, like.dtype()); }
Term times(Term a, Term b) { return call(Op::multiply, a, b); }

}  // namespace

Attention Attention::of(const Composite& composite) {
  const std::vector<double>& all = composite.attributes;
  Attention attention{.inputs = static_cast<uint32_t>(all[0]),
                      .mask_keeps_bias = all[1] != 0,
                      .void_rows = static_cast<VoidRows>(all[2]),
                      .masking_gap = all[3]};
  if (all.size() > 4) attention.band = {static_cast<int64_t>(all[4]), static_cast<int64_t>(all[5])};
  return attention;
}

Composite Attention::composite(std::string_view name) const {
  const auto real = [](auto number) { return static_cast<double>(number); };
  std::vector<double> all = {real(inputs), real(mask_keeps_bias), real(void_rows), masking_gap};
  if (band) all.insert(all.end(), {real(band->lowest), real(band->highest)});
  return {.name = name, .attributes = all, .plain_inputs = place_of(scale)};
}

size_t Attention::place_of(Input input) const { return std::popcount(inputs % (1U << input)); }

// A kernel draws for every score, forward and backward, so this mixes 32 bits where the random
// stream mixes 64. The multipliers are those of Wellons's lowbias32.
Term is_dropped(Term seed, Term key_number, Term threshold) {
  ExprBuilder& b = *seed.builder;
  const auto bits = [&](uint32_t value) {
    return b.integer(static_cast<int32_t>(value), DType::i32);
  };
  const auto folded = [&](Term x, int shift) {
    return call(Op::bit_xor, x, call(Op::shift_right, x, bits(shift)));
  };
  Term x = call(Op::bit_xor, seed, times(b.cast(key_number, DType::i32), bits(0x9e3779b1)));
  x = times(folded(x, 16), bits(0x7feb352d));
  x = times(folded(x, 15), bits(0x846ca68b));
  return call(Op::less, call(Op::shift_right, x, bits(8)), threshold);
}

/// Joins prologues, which have to be taken in their order and with none left out between.
class AttentionProblem::Joining {
 public:
  Joining(const AttentionProblem& attention, Input first)
      : attention_(attention),
        formula_{{joined(attention.batch, {attention.queries, attention.keys})},
                 attention.buffer(first)} {}

  Term take(Input input) {
    const Stage& own = attention_.problem_.prologues[attention_.place_of(input)];
    Stage& all = formula_.stage;
    std::vector<Term> terms;
    for (Operand operand : own.inputs) {
      terms.push_back(builder.input(static_cast<int>(all.inputs.size()), operand.dtype));
      operand.layout = broadcast_layout(operand.layout, all.shape);
      all.inputs.push_back(operand);
    }
    const Term value = builder.splice(own.expr, terms)[0];
    return is_floating(value.dtype()) ? builder.cast(value, DType::f32) : value;
  }

  Formula finish(const std::vector<Term>& results) {
    formula_.stage.expr = builder.finish(results);
    return std::move(formula_);
  }

  ExprBuilder builder;

 private:
  const AttentionProblem& attention_;
  Formula formula_;
};

AttentionProblem::AttentionProblem(const Problem& problem)
    : Attention(of(std::get<Composite>(problem.root))), problem_(problem) {
  const auto last = [](const Shape& shape, int back) { return shape[shape.rank() - back]; };
  Shape first = problem.prologues[0].shape;
  if (!has(q)) first = broadcast_shapes(first, problem.prologues.back().shape).value();
  batch = subshape(first, 0, first.rank() - 2);
  queries = last(first, 2);
  keys = has(q) ? last(shape(k), 2) : last(first, 1);
  if (!has(q)) return;
  features = last(first, 1);
  value_features = last(shape(v), 1);
  dtype = problem.prologues[0].expr.dtype();
}

AttentionProblem::Formula AttentionProblem::scores(bool with_mask_and_bias, bool with_slope) const {
  Joining all(*this, scale);
  Term slope = all.take(scale);
  Term score = times(all.builder.root(0, DType::f32), slope);
  const Term zero = number(score, 0), one = number(score, 1), two = number(score, 2);
  if (has(cap)) {
    // Near 0 the sigmoid's form is good to 1e-7 of the cap, which halves cannot tell.
    const Term curve =
        is_half(dtype) ? call(Op::subtract, times(call(Op::sigmoid, times(score, two)), two), one)
                       : call(Op::tanh, score);
    const Term top = all.take(cap);
    slope = times(times(slope, top), call(Op::subtract, one, times(curve, curve)));
    score = times(top, curve);
  }
  const bool masks = with_mask_and_bias && has(mask);
  const Term is_open = masks ? all.take(mask) : Term();
  if (masks && mask_keeps_bias) {
    score = call(Op::select, is_open, score, zero);
    slope = call(Op::select, is_open, slope, zero);
  }
  if (with_mask_and_bias && has(bias)) score = call(Op::add, score, all.take(bias));
  if (masks && !mask_keeps_bias) score = call(Op::select, is_open, score, number(score, -INFINITY));
  return with_slope ? all.finish({score, slope}) : all.finish({score});
}

AttentionProblem::Formula AttentionProblem::scale_alone() const {
  Joining all(*this, scale);
  return all.finish({all.take(scale)});
}

AttentionProblem::Formula AttentionProblem::gains() const {
  Joining all(*this, gain);
  const Term factor = all.take(gain);
  if (!has(seeds)) return all.finish({factor});
  const Term seed = all.take(seeds), key = all.take(key_numbers);
  const Term drops = is_dropped(seed, key, all.take(threshold));
  return all.finish({call(Op::select, drops, number(factor, 0), factor)});
}

AttentionProblem::Formula AttentionProblem::offsets() const {
  Joining all(*this, mask);
  const Term is_open = has(mask) ? all.take(mask) : all.builder.integer(1, DType::boolean);
  const Term offset = has(bias) ? all.take(bias) : all.builder.real(0, DType::f32);
  const Term shut = mask_keeps_bias ? offset : number(offset, -INFINITY);
  return all.finish({call(Op::select, is_open, offset, shut),
                     call(Op::bit_and, is_open, call(Op::equal, offset, number(offset, 0)))});
}

}  // namespace ferry::core
