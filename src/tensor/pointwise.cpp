#include <map>

#include "base/format.hpp"
#include "cpu/cpu.hpp"
#include "ferry/elementwise.hpp"
#include "tensor/apply.hpp"
#include "tensor/promotion.hpp"
#include "tensor/tape.hpp"
#include "tensor/trace.hpp"

namespace ferry {
namespace {

using Body = std::function<Tensor(const std::vector<Tensor>&)>;

[[noreturn]] void throw_not_pointwise() {
  throw Error(
      "A Pointwise function may only use elementwise operations, on its arguments and on numbers. "
      "Pass any other tensor as one more argument.");
}

/// Calls `f` on scalar placeholders, and joins the Maps that it applies into one expression.
core::Expr traced_expr(const Body& f, const std::vector<DType>& dtypes) {
  const Tape::Pause pause;
  Trace trace;
  std::vector<Tensor> placeholders;
  placeholders.reserve(dtypes.size());
  for (const DType dtype : dtypes)
    placeholders.push_back(trace.add_input(core::cpu::backend(), {dtype}));
  const int result = trace.node_of(f(placeholders));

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
    terms.push_back(builder.splice(*map->expr, inputs)[0]);
  }
  return builder.finish(terms[result]);
}

}  // namespace

struct Pointwise::Definition {
  size_t arity;
  Body f;
  std::mutex mutex;
  std::map<std::vector<DType>, core::Map> by_dtypes;

  const core::Map& map_for(const std::vector<DType>& dtypes) {
    const std::lock_guard lock(mutex);
    const auto found = by_dtypes.find(dtypes);
    if (found != by_dtypes.end()) return found->second;
    return by_dtypes[dtypes] = {std::make_shared<core::Expr>(traced_expr(f, dtypes))};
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

  // An activation's one tensor needs no conversion, so its expression serves as it is.
  if (const Tensor* only = values.size() == 1 ? Arguments::tensor_in(*leader) : nullptr) {
    return ferry::apply(definition_->map_for({only->dtype()}), *only);
  }

  Arguments arguments;
  std::vector<DType> dtypes;
  std::vector<core::Term> terms;
  for (const TensorOrNumber& value : values) {
    const Tensor* tensor = Arguments::tensor_in(value);
    dtypes.push_back(tensor != nullptr ? tensor->dtype()
                                       : Arguments::common_dtype({leader, &value}));
    terms.push_back(arguments.add(value, dtypes.back()));
  }
  return arguments.apply(arguments.expr.splice(*definition_->map_for(dtypes).expr, terms)[0]);
}

}  // namespace ferry
