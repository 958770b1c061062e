#include "tensor/matching/clamp.hpp"

#include <algorithm>
#include <cmath>

namespace ferry {
namespace {

using core::ScalarOp;

/// Is it `x <= low ? low : rest` or `high <= x ? high : rest`, down to x itself?
bool is_clamp(const core::Expr& expr) {
  double low = -INFINITY, high = INFINITY;
  const core::Instruction* at = &expr.code[expr.results[0]];
  for (; at->op == ScalarOp::select; at = &expr.code[at->args[2]]) {
    const core::Instruction &test = expr.code[at->args[0]], &bound = expr.code[at->args[1]];
    const bool is_low = test.args[1] == at->args[1];
    if (test.op != ScalarOp::less_equal || bound.op != ScalarOp::constant ||
        test.args[is_low ? 1 : 0] != at->args[1] ||
        expr.code[test.args[is_low ? 0 : 1]].op != ScalarOp::input ||
        std::isfinite(is_low ? low : high)) {
      return false;
    }
    (is_low ? low : high) = bound.real();
  }
  return at->op == ScalarOp::input && low < high && expr.code.size() > 1;
}

}  // namespace

std::optional<Clamp> Clamp::of(const Tensor& x) {
  const std::optional<Traced> traced = Traced::of(x);
  if (!traced || traced->as<core::Map>() == nullptr || traced->inputs() != 1 ||
      !is_floating(x.dtype()) || !is_clamp(*traced->expr())) {
    return std::nullopt;
  }
  return Clamp{traced->input(0).tensor(), {traced->expr()}};
}

}  // namespace ferry
