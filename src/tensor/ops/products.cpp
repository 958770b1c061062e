#include "tensor/ops/products.hpp"

#include "base/format.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/attention/recognition.hpp"
#include "tensor/autodiff/pullback.hpp"
#include "tensor/matching/traced.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

[[noreturn]] void throw_mismatch(const Tensor& a, const Tensor& b, const char* cause) {
  throw ShapeError(
      fmt::format("matmul: cannot multiply {} by {}: {}.", a.shape(), b.shape(), cause));
}

Tensor rounded_sum(const Tensor& accumulator, const Tensor& bias, DType dtype) {
  Tensor sum;
  {
    const Tape::Pause unrecorded;
    const auto build = [&](core::ExprBuilder& b) {
      const core::Term first = b.cast(b.input(0, accumulator.dtype()), DType::f32);
      const core::Term second = b.cast(b.input(1, bias.dtype()), DType::f32);
      return b.cast(b.apply(core::ScalarOp::add, first, second), dtype);
    };
    sum = ferry::apply(interned_map(build, accumulator.dtype(), bias.dtype(), dtype),
                       {accumulator, bias});
  }
  // The product's own pullback takes its gradient as a factor, so widening it on the way there
  // would only cost two copies.
  const Tensor inputs[] = {accumulator, bias};
  Tape::record(inputs, sum, [&](size_t input) -> Pullback {
    if (input == 0) {
      return [shape = accumulator.shape()](const Tensor& g) { return summed_to(g, shape); };
    }
    return [shape = bias.shape(), dtype = bias.dtype()](const Tensor& g) {
      return summed_to(g.to(dtype), shape);
    };
  });
  Traced::vouch_for(sum);
  return sum;
}

Tensor multiplied(const Tensor& a, const Tensor& b, const Epilogue& epilogue, bool may_rewrite) {
  using core::joined;
  if (!is_floating(promoted(a.dtype(), b.dtype())))
    throw_mismatch(a, b, "neither is floating. Convert one with to()");
  if (a.rank() == 0 || b.rank() == 0) throw_mismatch(a, b, "use * for a scalar");
  // An outer product sums nothing, so an Autocast would gain it no speed. It is also how positions
  // become angles, and bf16 cannot tell position 257 from 256.
  const bool is_outer = a.size(-1) == 1 && (a.elements() > 1 || b.elements() > 1);
  const DType dtype =
      is_outer ? promoted(a.dtype(), b.dtype()) : product_dtype(a.dtype(), b.dtype());
  Tensor left = (a.rank() == 1 ? unsqueeze(a, 0) : a).to(dtype);
  const Tensor right = (b.rank() == 1 ? unsqueeze(b, 1) : b).to(dtype);
  const int64_t depth = left.size(-1);
  if (depth != right.size(-2))
    throw_mismatch(a, b, "the first's columns must match the second's rows");

  const auto batch_of = [](const Tensor& x) { return core::subshape(x.shape(), 0, x.rank() - 2); };
  std::optional<Shape> batch = core::broadcast_shapes(batch_of(left), batch_of(right));
  if (!batch) throw_mismatch(a, b, "the leading axes do not broadcast");
  Shape result = *batch;
  if (a.rank() > 1) result.push_back(left.size(-2));
  if (b.rank() > 1) result.push_back(right.size(-1));

  // Against one matrix, the batch is just more rows, and one tall product is the faster.
  if (right.rank() == 2) {
    left = reshape(left, {batch->elements() * left.size(-2), depth});
    batch = Shape();
  }
  const Tensor factors[] = {broadcast_to(left, joined(*batch, {left.size(-2), depth})),
                            broadcast_to(right, joined(*batch, {depth, right.size(-1)}))};
  const bool is_wide = needs_accumulator(epilogue, dtype);
  Tensor product = may_rewrite ? recognised_attention(factors[0], factors[1]) : Tensor();
  product = product.has_value() ? product.to(is_wide ? DType::f32 : dtype)
                                : ferry::apply(core::Matmul{is_wide}, std::span(factors));
  return finished(reshape(product, result), epilogue, dtype);
}

}  // namespace

bool needs_accumulator(const Epilogue& epilogue, DType factors) {
  return core::is_half(factors) && (epilogue.is_wide || epilogue.bias.has_value());
}

Tensor finished(const Tensor& product, const Epilogue& epilogue, DType factors) {
  if (!epilogue.bias.has_value()) return product;
  const bool rounds = core::is_half(factors) && !epilogue.is_wide;
  return rounds ? rounded_sum(product, epilogue.bias, factors)
                : product + epilogue.bias.to(product.dtype());
}

Tensor matmul_with(const Tensor& a, const Tensor& b, const Epilogue& epilogue) {
  return multiplied(a, b, epilogue, true);
}

Tensor matmul_as_written(const Tensor& a, const Tensor& b, const Epilogue& epilogue) {
  return multiplied(a, b, epilogue, false);
}

Tensor matmul(const Tensor& a, const Tensor& b) { return matmul_with(a, b, {}); }

}  // namespace ferry
