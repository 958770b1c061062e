#include "onnx/operator.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/format.hpp"
#include "ferry/gradient.hpp"
#include "tensor/apply.hpp"
#include "tensor/jit/trace.hpp"

namespace ferry::onnx {
namespace {

template <class T>
std::vector<T> list_in(const Call& call, size_t i) {
  constexpr int64_t longest = 1 << 20;
  if (!call.has(i)) return {};
  if (call.shape(i).elements() > longest) {
    throw ShapeError(fmt::format("expected a list of at most {} numbers, found shape {}.", longest,
                                 call.shape(i)));
  }
  return call.on_host(i).to_vector<T>();
}

template <class T>
T number_in(const Call& call, size_t i) {
  const Tensor input = call.on_host(i);
  if (input.elements() == 1) return input.item<T>();
  throw ShapeError(
      fmt::format("expected one number as input {}, found shape {}.", i, input.shape()));
}

}  // namespace

Call Call::with(const std::vector<Tensor>& inputs) const {
  std::vector<Input> others;
  others.reserve(inputs.size());
  for (const Tensor& input : inputs) others.push_back({input, false});
  return {std::move(others), 1, device_};
}

const Sequence& Call::sequence(size_t i) const {
  const std::optional<Sequence>& given = inputs_[i].sequence;
  if (!given) throw ShapeError(fmt::format("expected a sequence for input {}.", i));
  return *given;
}

std::optional<double> Call::number(size_t i) const {
  if (!has(i) || !inputs_[i].is_fixed || shape(i).elements() != 1) return std::nullopt;
  const auto value = inputs_[i].tensor.item<double>();
  const bool is_exact = is_floating(dtype(i)) || std::abs(value) < 0x1p53;
  return is_exact ? std::optional(value) : std::nullopt;
}

DType Call::declared_dtype(size_t i) const {
  if (dtype(i) == DType::f64) return DType::f64;
  return inputs_[i].declared_half.value_or(core::is_half(dtype(i)) ? DType::f32 : dtype(i));
}

// After a cast of the model the constants are as they were, and would widen all that they meet.
// Those that a half cannot hold, such as a mask's -3e38, are meant to.
DType Call::dtype_for_number(size_t i, double value) const {
  for (size_t other = 0; is_floating(dtype(i)) && other < inputs_.size(); ++other) {
    if (!has(other) || inputs_[other].is_fixed || !is_floating(dtype(other))) continue;
    return !core::is_half(dtype(other)) || core::rounded_to(dtype(other), value) == value
               ? dtype(other)
               : dtype(i);
  }
  return dtype(i);
}

Tensor Call::placed_input(size_t i) const {
  const Input& input = inputs_[i];
  const bool is_there = input.on_device.has_value() && input.on_device.dtype() == dtype(i);
  return is_there ? input.on_device : placed(input.tensor);
}

// In a plan a number is part of the kernel, where a tensor would be one more operand.
Tensor Call::placed_number(size_t i, double value, DType dtype) const {
  if (Trace::current() != nullptr)
    return constant(Internals::backend(device_), shape(i), value, dtype);
  return placed(inputs_[i].tensor.to(dtype));
}

Tensor Call::operator[](size_t i) const {
  if (!has(i)) return {};
  const std::optional<double> value = number(i);
  return value ? placed_number(i, *value, dtype_for_number(i, *value)) : placed_input(i);
}

Tensor Call::exactly(size_t i) const {
  const std::optional<double> value = number(i);
  return value ? placed_number(i, *value, dtype(i)) : placed_input(i);
}

Tensor Call::on_host(size_t i) const {
  if (!has(i)) throw ShapeError(fmt::format("expected input {}, which is left out.", i));
  if (Internals::data(inputs_[i].tensor).is_traced()) {
    throw ShapeError(
        "a size or a branch depends on the values of an input, which compile() cannot see. Call "
        "this model without it: it compiles the pieces in between by itself.");
  }
  return cpu(stop_gradient(inputs_[i].tensor));
}

int64_t Call::integer(size_t i) const { return number_in<int64_t>(*this, i); }
double Call::real(size_t i) const { return number_in<double>(*this, i); }
Integers Call::integers(size_t i) const { return list_in<int64_t>(*this, i); }
std::vector<double> Call::reals(size_t i) const { return list_in<double>(*this, i); }

Tensor Call::positions(int64_t count, int rank) const {
  const Shape shape = core::joined({count}, core::repeated(rank - 1, 1));
  return iota(Internals::backend(device_), core::row_major_layout(shape));
}

Role role_of(std::string_view inputs, size_t i) {
  if (inputs.ends_with('*')) i = std::min(i, inputs.size() - 2);
  return static_cast<Role>(std::tolower(inputs[i]));
}

const Operators& operators() {
  static const Operators table = [] {
    Operators all;
    for (const auto family : {activation_operators,
                              arithmetic_operators,
                              attention_operators,
                              convolution_operators,
                              indexing_operators,
                              loss_operators,
                              normalisation_operators,
                              product_operators,
                              recurrent_operators,
                              reduction_operators,
                              resampling_operators,
                              shape_operators,
                              value_operators,
                              detection_operators,
                              random_operators,
                              sequence_operators,
                              signal_operators,
                              quantising_operators,
                              quantised_product_operators,
                              quantised_layer_operators,
                              microsoft_attention_operators,
                              microsoft_layer_operators}) {
      for (const Operator& row : family()) all.push_back(row);
    }
    std::ranges::sort(all, {}, &Operator::name);
    return all;
  }();
  return table;
}

const Operator* find_operator(std::string_view name) {
  const auto found = std::ranges::lower_bound(operators(), name, {}, &Operator::name);
  return found != operators().end() && found->name == name ? &*found : nullptr;
}

}  // namespace ferry::onnx
