// The products are the weights' dtype or an Autocast's. The gates, and the state that adds up over
// a whole sequence, are f32 or wider: near 1, a bf16 gate cannot tell 0.999 from 1.

#include "ferry/recurrent.hpp"

#include "ferry/views.hpp"
#include "ir/layout.hpp"
#include "nn/layer_support.hpp"
#include "nn/precision.hpp"
#include "tensor/diagnostics/bad_indices.hpp"

namespace ferry {
namespace {

/// The last axis in equal parts.
std::vector<Tensor> gates_of(const Tensor& x, int64_t count) {
  return split(x, std::vector<int64_t>(count, x.size(-1) / count), -1);
}

/// Uh + c
Tensor recurrent_part(const detail::Gates& cell, const Tensor& h) {
  return widened(affine_map(h, cell.weight_hh, value_if_any(cell.bias_hh)));
}

OutputAndState<Tensor> gru_output(const Tensor& z, const Tensor& n, const Tensor& h, DType dtype) {
  const Tensor next = (1 - z) * n + z * h.to(n.dtype());
  return {next.to(dtype), next};
}

}  // namespace

namespace detail {

Gates::Gates(const char* name, int64_t gates, int64_t in, int64_t out,
             const RecurrentOptions& options)
    : name_(name) {
  const std::string layer = fmt::format("{}({}, {})", name, in, out);
  if (in < 1 || out < 1) refuse(layer, "sizes of at least 1");
  const int64_t rows = Shape{gates, out}.elements();
  weight_ih = Param(initial_weight(layer, options.init_kernel, {rows, in}));
  weight_hh = Param(initial_weight(layer, options.init_recurrent_kernel, {rows, out}));
  if (!options.bias) return;
  bias_ih = zero_bias(weight_ih, rows);
  bias_hh = zero_bias(weight_hh, rows);
}

Tensor Gates::project(const Tensor& x) const {
  const LayerScope scope(*this);
  check_last_axis(*this, x, weight_ih.size(1));
  return affine_map(x, weight_ih, value_if_any(bias_ih));
}

std::string Gates::description() const {
  return fmt::format("{}({}, {})", name_, weight_ih.size(1), weight_hh.size(1));
}

void Gates::add_as_first_layer(Fields& fields, const std::string& path, bool is_reverse) {
  const char* names =
      is_reverse
          ? "weight_ih_l0_reverse, weight_hh_l0_reverse, bias_ih_l0_reverse, bias_hh_l0_reverse"
          : "weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0";
  fields.add_named(path, names, weight_ih, weight_hh, bias_ih, bias_hh);
}

Tensor Gates::zero_state() const { return filled(weight_hh, {weight_hh.size(1)}, 0); }

void Gates::check_state(const Tensor& projected, const Tensor& state) const {
  const Shape shared = {weight_hh.size(1)};
  const Shape each =
      core::joined(core::subshape(projected.shape(), 0, projected.rank() - 1), shared);
  if (state.shape() == each || state.shape() == shared) return;
  refuse(description(),
         fmt::format("a state of shape {} or {}, found {}", each, shared, state.shape()));
}

void check_sequence(const Tensor& x) {
  if (x.rank() >= 2 && x.size(-2) > 0) return;
  refuse("Recurrence", fmt::format("[batch..., time, features] with at least one step, found shape "
                                   "{}. For one step, call the cell",
                                   x.shape()));
}

Tensor steps_that_count(const Tensor& x, const Tensor& lengths) {
  const Shape batch = core::subshape(x.shape(), 0, x.rank() - 2);
  if (lengths.shape() != batch || is_floating(lengths.dtype())) {
    refuse("Recurrence", fmt::format("lengths that are integers of shape {}, found {} {}", batch,
                                     lengths.dtype(), lengths.shape()));
  }
  const Tensor wide = lengths.to(DType::i64);
  complain_where(
      (wide < 0) | (wide > x.size(-2)), wide,
      {"Recurrence", "{0}: expected lengths from 0 to {2}, found {1}.", x.size(-2), true});
  return unsqueeze(positions(x, x.size(-2)) < unsqueeze(wide.to(x.device()), -1), -1);
}

}  // namespace detail

RNNCell::RNNCell(int64_t in, int64_t out, const RNNOptions& options)
    : Gates("RNNCell", 1, in, out,
            {options.init_kernel, options.init_recurrent_kernel, options.bias}),
      activation(options.activation) {}

OutputAndState<Tensor> RNNCell::advance(const Tensor& projected, const Tensor& h) const {
  check_state(projected, h);
  const Tensor next = activation(projected + recurrent_part(*this, h)).to(projected.dtype());
  return {next, next};
}

LSTMCell::LSTMCell(int64_t in, int64_t out, const RecurrentOptions& options)
    : Gates("LSTMCell", 4, in, out, options) {}

OutputAndState<LSTMState> LSTMCell::advance(const Tensor& projected, const LSTMState& state) const {
  check_state(projected, state.h);
  check_state(projected, state.c);
  const std::vector<Tensor> gates = gates_of(projected + recurrent_part(*this, state.h), 4);
  const Tensor &i = gates[0], &f = gates[1], &g = gates[2], &o = gates[3];
  const Tensor c = sigmoid(f) * state.c.to(f.dtype()) + sigmoid(i) * tanh(g);
  const Tensor h = (sigmoid(o) * tanh(c)).to(projected.dtype());
  return {h, {h, c}};
}

GRUCell::GRUCell(int64_t in, int64_t out, const RecurrentOptions& options)
    : Gates("GRUCell", 3, in, out, options) {}

OutputAndState<Tensor> GRUCell::advance(const Tensor& projected, const Tensor& h) const {
  check_state(projected, h);
  const std::vector<Tensor> wx = gates_of(projected, 3), uh = gates_of(recurrent_part(*this, h), 3);
  const Tensor r = sigmoid(wx[0] + uh[0]), z = sigmoid(wx[1] + uh[1]);
  return gru_output(z, tanh(wx[2] + r * uh[2]), h, projected.dtype());
}

GRUv3Cell::GRUv3Cell(int64_t in, int64_t out, const RecurrentOptions& options)
    : Gates("GRUv3Cell", 3, in, out, options) {}

OutputAndState<Tensor> GRUv3Cell::advance(const Tensor& projected, const Tensor& h) const {
  check_state(projected, h);
  const int64_t out = weight_hh.size(1);
  const std::vector<int64_t> rows = {2 * out, out};
  const std::vector<Tensor> wx = split(projected, rows, -1), u = split(weight_hh, rows);
  const std::vector<Tensor> c = bias_hh.has_value() ? split(bias_hh, rows) : std::vector<Tensor>(2);
  const std::vector<Tensor> gates =
      gates_of(sigmoid(widened(wx[0]) + affine_map(h, u[0], c[0])), 2);
  const Tensor &r = gates[0], &z = gates[1];
  return gru_output(z, tanh(widened(wx[1]) + affine_map(r * h, u[1], c[1])), h, projected.dtype());
}

}  // namespace ferry
