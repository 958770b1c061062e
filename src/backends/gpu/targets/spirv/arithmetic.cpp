#include "backends/gpu/targets/spirv/arithmetic.hpp"

#include <cmath>

#include "ferry/error.hpp"

namespace ferry::core::gpu::spirv {
namespace {

/// The operations that are one instruction on their arguments in order.
struct Instructions {
  Op op;
  Opcode of_integers, of_reals = {}, of_booleans = {};
};

constexpr Instructions instructions[] = {
    {Op::add, OpIAdd, OpFAdd},
    {Op::subtract, OpISub, OpFSub},
    {Op::multiply, OpIMul, OpFMul},
    {Op::divide, OpUDiv, OpFDiv},
    {Op::remainder, OpUMod},
    {Op::bit_and, OpBitwiseAnd, {}, OpLogicalAnd},
    {Op::bit_or, OpBitwiseOr, {}, OpLogicalOr},
    {Op::bit_xor, OpBitwiseXor, {}, OpLogicalNotEqual},
    {Op::shift_left, OpShiftLeftLogical},
    {Op::shift_right, OpShiftRightLogical},
    {Op::less, OpSLessThan, OpFOrdLessThan},
    {Op::less_equal, OpSLessThanEqual, OpFOrdLessThanEqual},
    {Op::equal, OpIEqual, OpFOrdEqual, OpLogicalEqual},
    {Op::not_equal, OpINotEqual, OpFUnordNotEqual, OpLogicalNotEqual},
    {Op::below, OpULessThan},
    {Op::negate, {}, OpFNegate},
    {Op::logical_not, {}, {}, OpLogicalNot},
    {Op::select, {}, {}, OpSelect},
    {Op::bit_cast, OpBitcast, OpBitcast},
};

constexpr struct {
  Op op;
  GlslInstruction of_reals, of_integers = {};
} functions[] = {
    {Op::maximum, GLSLstd450NMax, GLSLstd450SMax},
    {Op::minimum, GLSLstd450NMin, GLSLstd450SMin},
    {Op::abs, GLSLstd450FAbs},
    {Op::floor, GLSLstd450Floor},
    {Op::rint, GLSLstd450RoundEven},
    {Op::sqrt, GLSLstd450Sqrt},
    {Op::fma, GLSLstd450Fma},
    {Op::fast_exp2, GLSLstd450Exp2},
};

/// Drivers may otherwise contract and reorder these, which would undo every compensated sum.
bool must_be_exact(Op op) {
  return op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::fma;
}

Id exact(Module& module, Id result) {
  module.decorate(result, DecorationNoContraction);
  return result;
}

/// SPIR-V leaves the result undefined outside the integer's range.
Id saturated(Module& module, Id x, Type from, Type to) {
  const double end = std::ldexp(1.0, 8 * size_of(to) - 1);
  const Id low = module.constant(convert(-end, from)), high = module.constant(convert(end, from));
  const Id above = module.compute(OpFOrdLessThanEqual, module.type(Type::boolean), {high, x});
  const Id raised = module.compute(GLSLstd450NMax, module.type(from), {x, low});
  const Id converted = module.compute(OpConvertFToS, module.type(to), {raised});
  const Id largest = module.constant(to == Type::i32 ? Value(INT32_MAX) : Value(INT64_MAX));
  return module.compute(OpSelect, module.type(to), {above, largest, converted});
}

/// Mesa 22 miscompiles the comparison of a constant with what OpSConvert has widened.
Id widened(Module& module, Id x) {
  const Id word = module.type(Type::i32);
  const Id signs = module.compute(OpShiftRightArithmetic, word, {x, module.word(31)});
  const Id both = module.compute(OpCompositeConstruct, module.vector_type(word, 2), {x, signs});
  return module.compute(OpBitcast, module.type(Type::i64), {both});
}

Id converted(Module& module, Id x, Type from, Type to) {
  if (is_real(from) && !is_real(to)) return saturated(module, x, from, to);
  if (from == Type::i32 && to == Type::i64) return widened(module, x);
  if (is_real(from)) return exact(module, module.compute(OpFConvert, module.type(to), {x}));
  return module.compute(is_real(to) ? OpConvertSToF : OpSConvert, module.type(to), {x});
}

/// From 32-bit pieces, since that is all that some drivers can multiply so.
Id high_product_of_longs(Module& module, Id a, Id b) {
  const Id type = module.type(Type::i64), mask = module.constant(Value(int64_t{UINT32_MAX}));
  const auto of = [&](Opcode opcode, Id x, Id y) { return module.compute(opcode, type, {x, y}); };
  const auto low = [&](Id x) { return of(OpBitwiseAnd, x, mask); };
  const auto high = [&](Id x) { return of(OpShiftRightLogical, x, module.word(32)); };
  const Id a0 = low(a), a1 = high(a), b0 = low(b), b1 = high(b);
  const Id carried = high(of(OpIMul, a0, b0));
  const Id first = of(OpIAdd, of(OpIMul, a1, b0), carried), carried_on = low(first);
  const Id second = of(OpIAdd, of(OpIMul, a0, b1), carried_on), top = of(OpIMul, a1, b1);
  const Id with_first = of(OpIAdd, top, high(first));
  return of(OpIAdd, with_first, high(second));
}

Id packed(Module& module, Id low, Id high, bool is_bf16) {
  const Id pair = module.compute(OpCompositeConstruct,
                                 module.vector_type(module.type(Type::f32), 2), {low, high});
  const Id halves =
      module.compute(OpFConvert, module.vector_type(module.half_type(is_bf16), 2), {pair});
  return module.compute(OpBitcast, module.type(Type::i32), {exact(module, halves)});
}

Id from_tables(Module& module, Op op, Type from, Id type, const Words& args) {
  for (const auto& [listed, of_integers, of_reals, of_booleans] : instructions) {
    const Opcode opcode = is_real(from)           ? of_reals
                          : from == Type::boolean ? of_booleans
                                                  : of_integers;
    if (listed == op && opcode != Opcode()) return module.compute(opcode, type, args);
  }
  for (const auto& [listed, of_reals, of_integers] : functions) {
    if (listed == op) return module.compute(is_real(from) ? of_reals : of_integers, type, args);
  }
  throw DeviceError("SPIR-V has no instruction for a statement of this kernel");
}

}  // namespace

Id print_arithmetic(Module& module, const Statement& statement, const Words& args) {
  if (args.empty() || statement.results.empty())
    throw DeviceError("SPIR-V has no instruction for a statement of this kernel");
  const Type from = statement.args[0].type, to = statement.results[0].type;
  const Id type = module.type(to);
  switch (statement.op) {
    case Op::convert: return converted(module, args[0], from, to);
    case Op::fast_reciprocal:
      return module.compute(OpFDiv, type, {module.constant(convert(1, to)), args[0]});
    case Op::multiply_high: {
      if (to == Type::i64) return high_product_of_longs(module, args[0], args[1]);
      const Id both = module.compute(OpUMulExtended, module.type(OpTypeStruct, {type, type}), args);
      return module.compute(OpCompositeExtract, type, {both, 1});
    }
    case Op::from_f16: {
      const Id both = module.compute(GLSLstd450UnpackHalf2x16, module.vector_type(type, 2), args);
      return module.compute(OpCompositeExtract, type, {exact(module, both), 0});
    }
    // GLSL's PackHalf2x16 will not do, as AMD's drivers round it towards zero.
    case Op::to_f16: return packed(module, args[0], module.constant(convert(0, Type::f32)), false);
    case Op::pack_f16:
    case Op::pack_bf16: return packed(module, args[0], args[1], statement.op == Op::pack_bf16);
    default: break;
  }
  if (statement.op == Op::not_equal && is_real(from) && args[0] == args[1])
    return module.compute(OpIsNan, type, {args[0]});
  const Id result = from_tables(module, statement.op, from, type, args);
  return is_real(from) && must_be_exact(statement.op) ? exact(module, result) : result;
}

}  // namespace ferry::core::gpu::spirv
