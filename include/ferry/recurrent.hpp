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
#include "ferry/scan.hpp"

FERRY_EXPORT_BEGIN
namespace ferry {

template <class CellState>
struct OutputAndState {
  Tensor y;
  CellState state;

  auto ferry_members() { return std::tie(y, state); }
};

struct SequenceOptions {
  /// Integers [batch...]: how many of each sample's steps count. The rest are padding, whose
  /// outputs are 0 and which leaves the state as it is.
  Tensor lengths = {};
  bool reverse = false;  ///< From each sample's last step to its first.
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
template <class Layer>
struct Bidirectional;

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
  template <class>
  friend struct ferry::Bidirectional;
  /// Lists the parameters under the names that they have in PyTorch's one-layer networks.
  void add_as_first_layer(Fields& fields, const std::string& path, bool is_reverse = false);

  const char* name_;
};

/// Throws unless there is a time axis with at least one step.
void check_sequence(const Tensor& x);
/// [batch..., time, 1]: true at the steps of `x` that count.
Tensor steps_that_count(const Tensor& x, const Tensor& lengths);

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

  auto ferry_members() { return std::tie(h, c); }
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
    if constexpr (projects) {
      return run(x, state, {});
    } else {
      // A cell of your own may do anything in a step, so it is called for each.
      detail::check_sequence(x);
      std::vector<Tensor> steps = unstack(x, x.rank() - 2);
      for (Tensor& step : steps) {
        const auto [y, next] = cell(step, state);
        step = y;
        state = next;
      }
      return {stack(steps, x.rank() - 2), state};
    }
  }

  /// The same, with options. It is a `scan`, whose rules a cell of your own must keep to.
  OutputAndState<CellState> run(const Tensor& x, const SequenceOptions& options) const {
    return run(x, initial_states(), options);
  }
  OutputAndState<CellState> run(const Tensor& x, const CellState& state,
                                const SequenceOptions& options) const {
    detail::check_sequence(x);
    const Tensor counts =
        options.lengths.has_value() ? detail::steps_that_count(x, options.lengths) : Tensor();
    const auto step = [&](const std::pair<Tensor, Tensor>& input, const CellState& before) {
      const auto [y, after] = take_step(input.first, before);
      const Tensor& goes_on = input.second;
      if (!goes_on.has_value()) return OutputAndState<CellState>{y, after};
      const std::vector<Tensor> old = detail::tensors_in(before);
      std::vector<Tensor> next = detail::tensors_in(after);
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = where(goes_on, next[i], old[i].to(next[i].dtype()));
      return OutputAndState<CellState>{where(goes_on, y, 0), detail::with_tensors(after, next)};
    };
    // Padding may hold NaN, which a gradient of 0 would not cancel.
    const std::pair inputs(prepared(counts.has_value() ? where(counts, x, 0) : x), counts);
    auto [y, last] = scan(step, inputs, state, {.axis = x.rank() - 2, .reverse = options.reverse});
    return {std::move(y), std::move(last)};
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

/// Two recurrent layers, of which `backward` goes from each sample's last step to its first. Their
/// outputs are joined: [batch..., time, 2 * out]. Built-in ones are saved under PyTorch's names,
/// such as "weight_ih_l0_reverse".
template <class Layer>
struct Bidirectional {
  Layer forward, backward;

  Bidirectional(Layer forward, Layer backward)
      : forward(std::move(forward)), backward(std::move(backward)) {}
  Bidirectional(int64_t in, int64_t out) : forward(in, out), backward(in, out) {}

  /// `lengths` is as in SequenceOptions.
  Tensor operator()(const Tensor& x, const Tensor& lengths = {}) const {
    const Tensor ahead = forward.run(x, {.lengths = lengths}).y;
    return concatenate({ahead, backward.run(x, {.lengths = lengths, .reverse = true}).y}, -1);
  }

  std::string description() const {
    return "Bidirectional(" + detail::description_of<Layer>(&forward) + ")";
  }
  void ferry_fields(detail::Fields& fields, const std::string& path) {
    if constexpr (std::is_base_of_v<detail::Gates, decltype(forward.cell)>) {
      forward.cell.add_as_first_layer(fields, path);
      backward.cell.add_as_first_layer(fields, path, true);
    } else {
      fields.add_named(path, "forward, backward", forward, backward);
    }
  }
};

/// The state that a cell or recurrent layer starts from: for the built-in ones, zeros [out].
template <class Recurrent>
auto initial_states(const Recurrent& layer) {
  return layer.initial_states();
}

}  // namespace ferry
FERRY_EXPORT_END
