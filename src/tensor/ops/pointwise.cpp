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
  for (const core::Node& node : trace.recorder().graph().nodes()) {
    if (terms.size() < dtypes.size()) {
      terms.push_back(builder.input(static_cast<int>(terms.size()), node.result.dtype));
      continue;
    }
    const auto* map = node.as<core::Map>();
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

using Values = std::span<const TensorOrNumber* const>;

/// A number takes its dtype from the first tensor.
std::vector<DType> dtypes_of(Values values) {
  auto leader = values.begin();
  while (leader + 1 != values.end() && Arguments::tensor_in(**leader) == nullptr) ++leader;
  std::vector<DType> dtypes;
  for (const TensorOrNumber* value : values) {
    const Tensor* tensor = Arguments::tensor_in(*value);
    dtypes.push_back(tensor != nullptr ? tensor->dtype()
                                       : Arguments::common_dtype({*leader, value}));
  }
  return dtypes;
}

std::vector<core::Term> terms_of(Arguments& arguments, Values values) {
  std::vector<core::Term> terms;
  for (const DType dtype : dtypes_of(values))
    terms.push_back(arguments.add(*values[terms.size()], dtype));
  return terms;
}

/// The kernel's `result`, with the gradient that `f` has when it runs operation by operation.
Tensor with_gradient_of(const Body& f, Values values, const Tensor& result) {
  std::vector<Tensor> inputs;
  for (size_t which = 0; which < values.size(); ++which) {
    // As a Map of all the tensors, each has the shape that they broadcast to.
    inputs.push_back(Arguments::apply(values, MemoKey().add(which), [&](Arguments& arguments) {
      return terms_of(arguments, values)[which];
    }));
  }
  return custom_gradient(result, {f(inputs)}, [](const Tensor& g) { return std::vector{g}; });
}

}  // namespace

struct Pointwise::Definition {
  const uint64_t identity = new_identity();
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
  std::array<const TensorOrNumber*, 4> all = {};
  MemoKey key;
  key.add(definition_->identity);
  for (size_t i = 0; i < values.size(); ++i)
    Arguments::describe(*(all[i] = values.begin() + i), key);
  const Values given(all.data(), values.size());
  // With the numbers in place of their arguments.
  const Kernel kernel = memoised<Kernel>(key, [&] {
    Kernel made = definition_->kernel_for(dtypes_of(given));
    core::ExprBuilder builder;
    Arguments arguments{builder};
    const core::Term result = builder.splice(*made.map.expr, terms_of(arguments, given))[0];
    made.map.expr = std::make_shared<core::Expr>(builder.finish(result));
    return made;
  });
  if (kernel.has_gradient_rules && Trace::current() != nullptr)
    Trace::current()->note_gradient_rule();
  Tensor result = Arguments::apply(kernel.map, given);
  const bool fuses = !kernel.has_gradient_rules || !Tape::any_is_active();
  return fuses ? result : with_gradient_of(definition_->f, given, result);
}

}  // namespace ferry
