#pragma once

// A cell takes one step: `auto [y, state] = cell(x, state)`, with x: [batch..., in] and
// y: [batch..., out]. A state's tensors are [batch..., out], or [out] for every sample alike.
// A recurrent layer runs a cell along x: [batch..., time, in], and keeps nothing between calls.
//
// In the formulas W and b are the rows of weight_ih and bias_ih for one gate, and U and c those of
// weight_hh and bias_hh.

#include "ferry/activations.hpp"
#include "ferry/elementwise.hpp"
#include "ferry/export.hpp"
#include "ferry/indexing.hpp"
#include "ferry/initialisers.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

template <class CellState>
struct OutputAndState {
  Tensor y;
  CellState state;
};

struct RecurrentOptions {
  Init init_kernel = glorot_uniform;            ///< For weight_ih.
  Init init_recurrent_kernel = glorot_uniform;  ///< For weight_hh.
  bool bias = true;
};

struct RNNOptions {
  Activation activation = tanh;
  Init init_kernel = glorot_uniform;
  Init init_recurrent_kernel = glorot_uniform;
  bool bias = true;
};

template <class AnyCell>
struct Recurrence;

namespace detail {

/// What the built-in cells share. weight_ih: [gates * out, in]. weight_hh: [gates * out, out].
/// bias_ih, bias_hh: [gates * out].
class Gates {
 public:
  Param weight_ih, weight_hh, bias_ih, bias_hh;
  FERRY_LAYER(weight_ih, weight_hh, bias_ih, bias_hh)

  std::string description() const;

 protected:
  Gates(const char* name, int64_t gates, int64_t in, int64_t out, const RecurrentOptions& options);
  /// Wx + b for all gates. It does not depend on the state, so a layer does all steps at once.
  /// A cell's `advance` is the rest of the step.
  Tensor project(const Tensor& x) const;
  Tensor zero_state() const;
  void check_state(const Tensor& projected, const Tensor& state) const;

 private:
  template <class>
  friend struct ferry::Recurrence;
  template <class, class>
  friend struct RecurrentLayer;
  /// Lists the parameters under the names that they have in PyTorch's one-layer networks.
  void add_as_first_layer(Fields& fields, const std::string& path);

  const char* name_;
};

/// Throws unless there is a time axis with at least one step.
void check_sequence(const Tensor& x);

}  // namespace detail

/// y = h' = activation(Wx + b + Uh + c)
struct RNNCell : detail::Gates {
  Activation activation;

  RNNCell(int64_t in, int64_t out, const RNNOptions& options = {});
  Tensor initial_states() const { return zero_state(); }
  OutputAndState<Tensor> operator()(const Tensor& x) const { return (*this)(x, initial_states()); }
  OutputAndState<Tensor> operator()(const Tensor& x, const Tensor& h) const {
    return advance(project(x), h);
  }

 private:
  template <class>
  friend struct Recurrence;
  OutputAndState<Tensor> advance(const Tensor& projected, const Tensor& h) const;
};

struct LSTMState {
  Tensor h, c;
};

/// The gates i, f, g and o are each Wx + b + Uh + c.
/// cell' = sigmoid(f) * cell + sigmoid(i) * tanh(g). y = h' = sigmoid(o) * tanh(cell').
struct LSTMCell : detail::Gates {
  LSTMCell(int64_t in, int64_t out, const RecurrentOptions& options = {});
  LSTMState initial_states() const { return {zero_state(), zero_state()}; }
  OutputAndState<LSTMState> operator()(const Tensor& x) const {
    return (*this)(x, initial_states());
  }
  OutputAndState<LSTMState> operator()(const Tensor& x, const LSTMState& state) const {
    return advance(project(x), state);
  }

 private:
  template <class>
  friend struct Recurrence;
  OutputAndState<LSTMState> advance(const Tensor& projected, const LSTMState& state) const;
};

/// The gates r and z are each sigmoid(Wx + b + Uh + c), and n = tanh(Wx + b + r * (Uh + c)).
/// y = h' = (1 - z) * n + z * h.
struct GRUCell : detail::Gates {
  GRUCell(int64_t in, int64_t out, const RecurrentOptions& options = {});
  Tensor initial_states() const { return zero_state(); }
  OutputAndState<Tensor> operator()(const Tensor& x) const { return (*this)(x, initial_states()); }
  OutputAndState<Tensor> operator()(const Tensor& x, const Tensor& h) const {
    return advance(project(x), h);
  }

 private:
  template <class>
  friend struct Recurrence;
  OutputAndState<Tensor> advance(const Tensor& projected, const Tensor& h) const;
};

/// As GRUCell, with n = tanh(Wx + b + U(r * h) + c).
struct GRUv3Cell : detail::Gates {
  GRUv3Cell(int64_t in, int64_t out, const RecurrentOptions& options = {});
  Tensor initial_states() const { return zero_state(); }
  OutputAndState<Tensor> operator()(const Tensor& x) const { return (*this)(x, initial_states()); }
  OutputAndState<Tensor> operator()(const Tensor& x, const Tensor& h) const {
    return advance(project(x), h);
  }

 private:
  template <class>
  friend struct Recurrence;
  OutputAndState<Tensor> advance(const Tensor& projected, const Tensor& h) const;
};

/// Runs any cell: a layer with `initial_states()`, whose call on (x, state) gives a pair or struct
/// of y and the next state. x: [batch..., time, in]. y: [batch..., time, out].
template <class AnyCell>
struct Recurrence {
  using CellState = decltype(std::declval<const AnyCell&>().initial_states());

  AnyCell cell;
  FERRY_LAYER(cell)

  explicit Recurrence(AnyCell cell) : cell(std::move(cell)) {}

  CellState initial_states() const { return cell.initial_states(); }
  Tensor operator()(const Tensor& x) const { return return_state(x).y; }
  Tensor operator()(const Tensor& x, const CellState& state) const {
    return return_state(x, state).y;
  }

  /// The outputs, and the state after the last step.
  OutputAndState<CellState> return_state(const Tensor& x) const {
    return return_state(x, initial_states());
  }
  OutputAndState<CellState> return_state(const Tensor& x, CellState state) const {
    detail::check_sequence(x);
    std::vector<Tensor> steps = unstack(prepared(x), x.rank() - 2);
    for (Tensor& step : steps) {
      const auto [y, next] = take_step(step, state);
      step = y;
      state = next;
    }
    return {stack(steps, x.rank() - 2), state};
  }

 private:
  static constexpr bool projects =
      std::is_same_v<AnyCell, RNNCell> || std::is_same_v<AnyCell, LSTMCell> ||
      std::is_same_v<AnyCell, GRUCell> || std::is_same_v<AnyCell, GRUv3Cell>;

  Tensor prepared(const Tensor& x) const {
    if constexpr (projects) return cell.project(x);
    return x;
  }
  auto take_step(const Tensor& x, const CellState& state) const {
    if constexpr (projects) {
      return cell.advance(x, state);
    } else {
      return cell(x, state);
    }
  }
};

namespace detail {

/// A Recurrence of a built-in cell, whose parameters are saved as "weight_ih_l0" and so on.
template <class BuiltInCell, class Options>
struct RecurrentLayer : Recurrence<BuiltInCell> {
  RecurrentLayer(int64_t in, int64_t out, const Options& options = {})
      : Recurrence<BuiltInCell>(BuiltInCell(in, out, options)) {}

  std::string description() const {
    std::string text = this->cell.description();
    return text.erase(text.find("Cell"), 4);
  }
  void ferry_fields(Fields& fields, const std::string& path) {
    this->cell.add_as_first_layer(fields, path);
  }
};

}  // namespace detail

using RNN = detail::RecurrentLayer<RNNCell, RNNOptions>;
using LSTM = detail::RecurrentLayer<LSTMCell, RecurrentOptions>;
using GRU = detail::RecurrentLayer<GRUCell, RecurrentOptions>;
using GRUv3 = detail::RecurrentLayer<GRUv3Cell, RecurrentOptions>;

/// The state that a cell or recurrent layer starts from: for the built-in ones, zeros [out].
template <class Recurrent>
auto initial_states(const Recurrent& layer) {
  return layer.initial_states();
}

}  // namespace ferry
FERRY_EXPORT_END
