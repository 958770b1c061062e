#include "post_ops.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numbers>

#include "case.hpp"
#include "text.hpp"

namespace ferry::cli::bench {
namespace {

using namespace core;
using Op = ScalarOp;

Term number(Term like, double value) { return like.builder->real(value, like.dtype()); }
Term apply(Op op, Term a, Term b = {}, Term c = {}) { return a.builder->apply(op, a, b, c); }
Term operator+(Term a, Term b) { return apply(Op::add, a, b); }
Term operator*(Term a, Term b) { return apply(Op::multiply, a, b); }
Term operator+(Term a, double b) { return b == 0 ? a : a + number(a, b); }
Term operator*(Term a, double b) { return b == 1 ? a : a * number(a, b); }

Term if_positive(Term x, Term then, Term otherwise) {
  return apply(Op::select, apply(Op::less_equal, x, number(x, 0)), otherwise, then);
}
Term clip(Term x, double low, double high) {
  return apply(Op::minimum, apply(Op::maximum, x, number(x, low)), number(x, high));
}
Term logistic(Term x) { return apply(Op::tanh, x * 0.5) * 0.5 + 0.5; }
Term softplus(Term x) {
  return apply(Op::maximum, x, number(x, 0)) +
         apply(Op::log1p, apply(Op::exp, apply(Op::abs, x) * -1));
}
template <Op op>
Term plainly(Term x, double /*alpha*/, double /*beta*/) {
  return apply(op, x);
}

/// Each takes the value, and the post-op's two numbers.
const std::map<std::string, Term (*)(Term, double, double)> activations = {
    {"abs", plainly<Op::abs>},
    {"bounded_relu", [](Term x, double high, double) { return clip(x, 0, high); }},
    {"clip", clip},
    {"elu", [](Term x, double a,
               double) { return if_positive(x, x, apply(Op::expm1, clip(x, -80, 0)) * a); }},
    {"exp", plainly<Op::exp>},
    {"gelu_erf",
     [](Term x, double, double) {
       return x * (apply(Op::erf, x * (std::numbers::sqrt2 / 2)) + 1) * 0.5;
     }},
    {"gelu_tanh", [](Term x, double,
                     double) { return x * logistic((x + x * x * x * 0.044715) * 1.5957691216); }},
    {"hardsigmoid", [](Term x, double a, double b) { return clip(x * a + b, 0, 1); }},
    {"hardswish", [](Term x, double a, double b) { return x * clip(x * a + b, 0, 1); }},
    {"linear", [](Term x, double a, double b) { return x * a + b; }},
    {"log", plainly<Op::log>},
    {"logistic", [](Term x, double, double) { return logistic(x); }},
    {"mish", [](Term x, double, double) { return x * apply(Op::tanh, softplus(x)); }},
    {"pow", [](Term x, double a, double b) { return apply(Op::power, x, number(x, b)) * a; }},
    {"relu", [](Term x, double slope,
                double) { return if_positive(x, x, slope == 0 ? number(x, 0) : x * slope); }},
    {"relu6", [](Term x, double, double) { return clip(x, 0, 6); }},
    {"soft_relu",
     [](Term x, double a, double) { return a == 0 ? softplus(x) : softplus(x * a) * (1 / a); }},
    {"sqrt", plainly<Op::sqrt>},
    {"square", [](Term x, double, double) { return x * x; }},
    {"swish", [](Term x, double a, double) { return x * logistic(x * a); }},
    {"tanh", plainly<Op::tanh>}};

const std::map<std::string, std::string> other_names = {{"brelu", "bounded_relu"},
                                                        {"relu_x", "bounded_relu"},
                                                        {"clip_v2", "clip"},
                                                        {"gelu", "gelu_tanh"},
                                                        {"srelu", "soft_relu"}};

struct Binary {
  Op op;
  bool swaps = false;
};

const std::map<std::string, Binary> binaries = {
    {"add", {Op::add}},       {"sub", {Op::subtract}},
    {"mul", {Op::multiply}},  {"div", {Op::divide}},
    {"min", {Op::minimum}},   {"max", {Op::maximum}},
    {"lt", {Op::less}},       {"le", {Op::less_equal}},
    {"gt", {Op::less, true}}, {"ge", {Op::less_equal, true}},
    {"eq", {Op::equal}},      {"ne", {Op::not_equal}}};

std::string plain_name(std::string name) {
  name = lower_case(name);
  for (const std::string_view prefix : {"eltwise_", "binary_"}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return other_names.contains(name) ? other_names.at(name) : name;
}

/// Bit `i` is set if the values vary along axis `i`.
int64_t mask_of(const std::string& policy) {
  if (policy.empty() || policy == "common" || policy == "host_scalar") return 0;
  if (policy == "per_oc") return 2;
  if (policy == "per_tensor") return -1;
  const std::string prefix = "per_dim_";
  if (policy.starts_with(prefix) &&
      policy.find_first_not_of("01234", prefix.size()) == std::string::npos) {
    int64_t mask = 0;
    for (const char axis : policy.substr(prefix.size())) mask |= 1 << (axis - '0');
    return mask;
  }
  if (policy.find_first_not_of("0123456789") == std::string::npos) return whole_number(policy);
  throw UsageError(fmt::format("expected a policy such as common or per_oc, found '{}'", policy));
}

DType supported_dtype(const std::string& name) {
  if (const std::optional<DType> dtype = dtype_named(name)) return *dtype;
  throw Stop{Status::skipped, "Data type not supported"};
}

double number_or(const std::string& text, double otherwise) {
  return text.empty() ? otherwise : real_number(text);
}

/// Builds a stage only to see whether the text is refused.
void try_out(const std::function<void(Store&)>& build) {
  Store store(DType::f32, {DType::f32, row_major_layout({1, 1, 1})});
  try {
    build(store);
  } catch (const Stop&) {
    // It is well formed, and each case will say that it is skipped.
  }
}

}  // namespace

Store::Store(DType root, const Operand& output) : output_(output), value_(builder_.root(0, root)) {}

Term Store::read(DType dtype, const Layout& layout) {
  const Term input = builder_.input(static_cast<int>(inputs_.size()), dtype);
  inputs_.push_back({dtype, layout});
  if (is_floating(dtype) && dtype != value_.dtype() && value_.dtype() != DType::f64) {
    value_ = builder_.cast(value_, compute_type(dtype));
  }
  return builder_.cast(input, value_.dtype());
}

Layout Store::layout_for(const std::string& policy) const {
  const int64_t mask = mask_of(lower_case(policy));
  Shape shape = output_.shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((mask >> axis & 1) == 0) shape[axis] = 1;
  }
  return broadcast_layout(dense_layout(shape, memory_order(output_.layout)), output_.shape());
}

void Store::add_bias(DType dtype) {
  const Term bias = read(dtype, layout_for("per_oc"));
  value_ = value_ + bias;
}

void Store::scale(const std::string& policy, ScalarOp op) {
  if (policy.empty() || policy == "none") return;
  std::vector<std::string> fields = split(policy, ':');
  fields.resize(2);
  // A star marks a value that is given at run time.
  std::erase(fields[1], '*');
  const Term factor = mask_of(fields[0]) == 0 ? number(value_, number_or(fields[1], 1))
                                              : read(DType::f32, layout_for(fields[0]));
  value_ = apply(op, value_, factor);
}

void Store::scale_for(const std::string& argument, const std::string& scales) {
  for (const std::string& entry : split(scales, '+')) {
    if (!entry.starts_with(argument + ":")) continue;
    scale(entry.substr(argument.size() + 1), argument == "dst" ? Op::divide : Op::multiply);
  }
}

void Store::add_post_ops(const std::string& post_ops) {
  if (post_ops.empty()) return;
  for (const std::string& post_op : split(post_ops, '+')) add_post_op(split(post_op, ':'));
}

void Store::add_post_op(std::vector<std::string> fields) {
  const std::string name = plain_name(fields[0]);
  fields.resize(4);
  if (name == "sum") return add_prior(fields);
  if (name == "prelu") {
    const Term slope = read(DType::f32, layout_for(fields[1]));
    value_ = if_positive(value_, value_, value_ * slope);
  } else if (const auto binary = binaries.find(name); binary != binaries.end()) {
    const auto [op, swaps] = binary->second;
    const Term other = read(supported_dtype(fields[1]), layout_for(fields[2]));
    value_ =
        builder_.cast(swaps ? apply(op, other, value_) : apply(op, value_, other), other.dtype());
  } else if (activations.contains(name)) {
    value_ = activations.at(name)(value_, number_or(fields[1], 0), number_or(fields[2], 0));
  } else {
    throw UsageError(fmt::format("there is no post-op called '{}'", fields[0]));
  }
}

void Store::add_prior(const std::vector<std::string>& fields) {
  const Term prior =
      read(fields[3].empty() ? output_.dtype : supported_dtype(fields[3]), output_.layout);
  value_ = value_ + (prior + -number_or(fields[2], 0)) * number_or(fields[1], 1);
}

Stage Store::finish() {
  return {output_.shape(), inputs_, builder_.finish(builder_.cast(value_, output_.dtype))};
}

std::string spell_post_ops(const std::string& value) {
  std::string text = value;
  std::erase(text, '\'');
  std::erase(text, '"');
  std::replace(text.begin(), text.end(), ';', '+');
  try_out([&](Store& store) { store.add_post_ops(text); });
  return text;
}

std::string spell_scales(const std::string& value) {
  for (const std::string& entry : split(value, '+')) {
    const std::string argument = split(entry, ':')[0];
    if (argument != "src" && argument != "wei" && argument != "dst") {
      throw UsageError(fmt::format("expected src, wei or dst, found '{}'", argument));
    }
    try_out([&](Store& store) { store.scale_for(argument, entry); });
  }
  return value;
}

std::string spell_output_scale(const std::string& value) {
  try_out([&](Store& store) { store.scale(value); });
  return value;
}

}  // namespace ferry::cli::bench
