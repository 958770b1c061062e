#include <map>

#include "backends/cpu/cpu.hpp"
#include "base/format.hpp"
#include "ferry/derivatives.hpp"
#include "ferry/elementwise.hpp"
#include "platform/forks.hpp"
#include "tensor/apply.hpp"
#include "tensor/autodiff/tape.hpp"
#include "tensor/jit/trace.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using Body = std::function<Tensor(const std::vector<Tensor>&)>;

[[noreturn]] void throw_not_pointwise() {
  throw Error(
      "A Pointwise function may only use elementwise operations, on its arguments and on numbers. "
      "Pass any other tensor as one more argument.");
}

/// A function for arguments of certain dtypes.
struct Kernel {
  core::Map map;
  /// It stops or replaces a gradient, which the expression of its values does not show.
  bool has_gradient_rules = false;
};

bool is_cast(const core::Expr& expr) {
  return expr.code.size() == 2 && expr.code[1].op == core::ScalarOp::cast;
}

/// Calls `f` on scalar placeholders, and joins the Maps that it applies into one expression.
Kernel traced_kernel(const Body& f, const std::vector<DType>& dtypes) {
  const Tape::Pause pause;
  Trace trace;
  std::vector<Tensor> placeholders;
  placeholders.reserve(dtypes.size());
  for (const DType dtype : dtypes)
    placeholders.push_back(trace.add_input(core::cpu::backend(), {dtype}));
  const int result = trace.node_of(f(placeholders));
  if (!trace.modes().empty()) throw_not_pointwise();

  core::ExprBuilder builder;
  std::vector<core::Term> terms;
  for (const core::Node& node : trace.graph().nodes()) {
    if (terms.size() < dtypes.size()) {
      terms.push_back(builder.input(static_cast<int>(terms.size()), node.result.dtype));
      continue;
    }
    const auto* map = node.primitive ? std::get_if<core::Map>(&*node.primitive) : nullptr;
    if (map == nullptr) throw_not_pointwise();
    std::vector<core::Term> inputs;
    inputs.reserve(node.inputs.size());
    for (const int input : node.inputs) inputs.push_back(terms[input]);
    if (is_cast(*map->expr)) inputs[0] = builder.as_stored(inputs[0]);
    terms.push_back(builder.splice(*map->expr, inputs)[0]);
  }
  return {{std::make_shared<core::Expr>(builder.finish(terms[result]))},
          trace.has_gradient_rules()};
}

/// The kernel's `result`, with the gradient that `f` has when it runs operation by operation.
Tensor with_gradient_of(const Body& f, const Arguments& arguments,
                        std::span<const core::Term> terms, const Tensor& result) {
  std::vector<Tensor> values;
  values.reserve(terms.size());
  // As a Map of all the tensors, each has the shape that they broadcast to.
  for (const core::Term& term : terms) values.push_back(arguments.apply(term));
  return custom_gradient(result, {f(values)}, [](const Tensor& g) { return std::vector{g}; });
}

}  // namespace

struct Pointwise::Definition {
  size_t arity;
  Body f;
  std::mutex mutex;
  std::map<std::vector<DType>, Kernel> by_dtypes;

  const Kernel& kernel_for(const std::vector<DType>& dtypes) {
    const core::Lock lock(mutex);
    const auto found = by_dtypes.find(dtypes);
    if (found != by_dtypes.end()) return found->second;
    return by_dtypes[dtypes] = traced_kernel(f, dtypes);
  }
};

void Pointwise::define(size_t arity, Body f) {
  definition_ = std::make_shared<Definition>();
  definition_->arity = arity;
  definition_->f = std::move(f);
}

Tensor Pointwise::call(std::initializer_list<TensorOrNumber> values) const {
  if (values.size() != definition_->arity) {
    throw Error(fmt::format("This Pointwise function takes {} arguments, found {}.",
                            definition_->arity, values.size()));
  }
  const TensorOrNumber* leader = values.begin();
  while (leader + 1 != values.end() && Arguments::tensor_in(*leader) == nullptr) ++leader;
  std::vector<DType> dtypes;
  dtypes.reserve(values.size());
  for (const TensorOrNumber& value : values) {
    const Tensor* tensor = Arguments::tensor_in(value);
    dtypes.push_back(tensor != nullptr ? tensor->dtype()
                                       : Arguments::common_dtype({leader, &value}));
  }
  const Kernel& kernel = definition_->kernel_for(dtypes);
  if (kernel.has_gradient_rules && Trace::current() != nullptr)
    Trace::current()->note_gradient_rule();
  const bool fuses = !kernel.has_gradient_rules || !Tape::any_is_active();

  // An activation's one tensor needs no conversion, so its expression serves as it is.
  const Tensor* only = values.size() == 1 ? Arguments::tensor_in(*leader) : nullptr;
  if (only != nullptr && fuses) return ferry::apply(kernel.map, *only);

  Arguments arguments;
  std::vector<core::Term> terms;
  terms.reserve(values.size());
  for (const TensorOrNumber& value : values)
    terms.push_back(arguments.add(value, dtypes[terms.size()]));
  Tensor result = arguments.apply(arguments.expr.splice(*kernel.map.expr, terms)[0]);
  return fuses ? result : with_gradient_of(definition_->f, arguments, terms, result);
}

}  // namespace ferry
