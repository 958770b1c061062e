// RNN, GRU and LSTM are scans along the sequence. Their gates and states
// are f32 or wider, whatever their products are.

#include <algorithm>

#include "ferry/scan.hpp"
#include "onnx/operators/quantised/codes.hpp"

namespace ferry::onnx {
namespace {

enum class CellKind { rnn, gru, lstm };
enum Input {
  sequence,
  input_weights,
  state_weights,
  biases,
  lengths,
  first_h,
  first_c,
  peepholes,
  scales
};

constexpr int64_t longest_sequence = 1 << 20;

std::vector<Activation> activations_of(Attributes& attributes,
                                       const std::vector<std::string_view>& defaults) {
  const auto list = [&](const char* name) {
    const std::vector<double> values = attributes.reals(name);
    return std::deque(values.begin(), values.end());
  };
  std::deque<double> alphas = list("activation_alpha"), betas = list("activation_beta");
  std::vector<Activation> all;
  const std::vector<std::string_view> given = attributes.texts("activations");
  if (!given.empty() && given.size() < defaults.size())
    attributes.refuse("with too few activations");
  for (const std::string_view name : given.empty() ? defaults : given)
    all.push_back(named_activation(attributes, name, alphas, betas));
  return all;
}

struct Carried {
  Tensor h, c;

  auto ferry_members() { return std::tie(h, c); }
};

/// A dense layer, of whose outputs any range can be taken.
struct Projection {
  Tensor weight, bias;
  Tensor scale = {}, zero = {};  ///< If it is quantised. Its weight is then [inputs, outputs].

  Tensor operator()(const Tensor& x, int64_t first, int64_t count) const {
    const auto part = [&](const Tensor& all) {
      return all.has_value() ? slice(all, 0, {first, first + count}) : all;
    };
    if (!scale.has_value()) return widened(affine_map(x, part(weight), part(bias)));
    return plus_bias(quantised_matmul(dynamically_quantised(x), {weight, scale, zero}), bias);
  }
};

/// What the steps of one direction share.
struct Direction {
  Projection of_state;
  Tensor peepholes;
  const Activation* activations;
};

class Recurrence {
 public:
  Recurrence(Attributes& attributes, CellKind kind)
      : kind_(kind),
        direction_(attributes.choice("direction", {"forward", "reverse", "bidirectional"})),
        is_batch_first_(attributes.flag("layout")),
        resets_last_(kind == CellKind::gru && attributes.flag("linear_before_reset")),
        couples_gates_(kind == CellKind::lstm && attributes.flag("input_forget")),
        limit_(attributes.real("clip", infinity)) {
    attributes.ignore("hidden_size");
    if (attributes.opset() < 7) attributes.ignore("output_sequence");
    std::vector<std::string_view> defaults;
    for (int64_t i = 0; i < directions(); ++i) {
      if (kind != CellKind::rnn) defaults.emplace_back("Sigmoid");
      defaults.insert(defaults.end(), kind == CellKind::lstm ? 2 : 1, "Tanh");
    }
    activations_ = activations_of(attributes, defaults);
  }

  Results operator()(const Call& call) const {
    check_shapes(call);
    std::vector<Tensor> y, h, c;
    for (int64_t i = 0; i < directions(); ++i) {
      const Carried last = run(call, i, y.emplace_back());
      h.push_back(last.h);
      c.push_back(last.c);
    }
    const int axis = is_batch_first_ ? 1 : 0;
    const Tensor all = stack(y, 1);
    return {is_batch_first_ ? permute(all, {2, 0, 1, 3}) : all, stack(h, axis), stack(c, axis)};
  }

 private:
  int64_t directions() const { return direction_ == "bidirectional" ? 2 : 1; }
  int64_t gates() const { return kind_ == CellKind::lstm ? 4 : kind_ == CellKind::gru ? 3 : 1; }
  Tensor time_first(const Tensor& x) const { return is_batch_first_ ? swap_axes(x, 0, 1) : x; }

  static int64_t hidden_size(const Call& call) {
    return call[state_weights].size(call.has(scales) ? 1 : -1);
  }

  void check_shapes(const Call& call) const {
    expect(call.shape(sequence).rank() == 3, "a sequence of 3 axes, found {}",
           call.shape(sequence));
    const Shape x = time_first(call[sequence]).shape();
    expect(x[0] >= 1 && x[0] <= longest_sequence, "from 1 to {} steps, found {}", longest_sequence,
           x[0]);
    const int64_t size = hidden_size(call), rows = gates() * size, count = directions();
    const auto weights = [&](int64_t inputs) {
      return call.has(scales) ? Shape{count, inputs, rows} : Shape{count, rows, inputs};
    };
    const Shape state = is_batch_first_ ? Shape{x[1], count, size} : Shape{count, x[1], size};
    const Shape wanted[] = {
        call.shape(sequence), weights(x[2]), weights(size), {count, 2 * rows}, {x[1]}, state, state,
        {count, 3 * size}};
    for (size_t i = 0; i < scales; ++i) {
      if (!call.has(i)) continue;
      expect(call.shape(i) == wanted[i], "shape {} for input {}, found {}", wanted[i], i,
             call.shape(i));
    }
  }

  /// Sets `y` to [time, batch, size].
  Carried run(const Call& call, int64_t which, Tensor& y) const {
    const auto own = [&](int i) { return call.has(i) ? select(call[i], 0, which) : Tensor(); };
    const int64_t size = hidden_size(call), rows = gates() * size;
    const Tensor bias = own(biases);
    const auto half = [&](int64_t i) {
      return bias.has_value() ? slice(bias, 0, {i * rows, (i + 1) * rows}) : Tensor();
    };
    const Direction direction = {{own(state_weights), half(1), own(scales + 2), own(scales + 3)},
                                 own(peepholes),
                                 &activations_[which * (static_cast<int>(kind_) + 1)]};
    const Projection of_input = {own(input_weights), half(0), own(scales), own(scales + 1)};
    const Tensor inputs = of_input(time_first(call[sequence]), 0, rows);
    const auto first = [&](Input i) {
      if (!call.has(i)) return filled(inputs, {inputs.size(1), size}, 0);
      return select(time_first(call[i]), 0, which).to(inputs.dtype());
    };
    Tensor counts;
    if (call.has(lengths)) counts = call.positions(inputs.size(0), 3) < unsqueeze(call[lengths], 1);
    const auto advance = [&](const std::pair<Tensor, Tensor>& input, const Carried& state) {
      const auto& [x, goes_on] = input;
      const Carried next = step(direction, x, state);
      if (!goes_on.has_value()) return std::pair(next.h, next);
      return std::pair(where(goes_on, next.h, 0),
                       Carried{where(goes_on, next.h, state.h), where(goes_on, next.c, state.c)});
    };
    const auto all =
        scan(advance, std::pair(inputs, counts), Carried{first(first_h), first(first_c)},
             {.reverse = which == 1 || direction_ == "reverse"});
    y = all.y;
    return all.state;
  }

  Carried step(const Direction& direction, const Tensor& x, const Carried& state) const {
    const int64_t size = state.h.size(1);
    const auto gate = [&](const Tensor& all, int axis, int64_t i, int64_t count = 1) {
      return all.has_value() ? slice(all, axis, {i * size, (i + count) * size}) : Tensor();
    };
    const auto from_state = [&](const Tensor& h, int64_t i, int64_t count) {
      return direction.of_state(h, i * size, count * size);
    };
    const auto f = [&](int which, const Tensor& sum) {
      return direction.activations[which](limit_ < infinity ? clip(sum, -limit_, limit_) : sum);
    };
    if (kind_ == CellKind::rnn) return {f(0, x + from_state(state.h, 0, 1)), state.c};

    if (kind_ == CellKind::gru) {
      const Tensor held = from_state(state.h, 0, resets_last_ ? 3 : 2);
      const Tensor update = f(0, gate(x, 1, 0) + gate(held, 1, 0));
      const Tensor reset = f(0, gate(x, 1, 1) + gate(held, 1, 1));
      const Tensor kept =
          resets_last_ ? reset * gate(held, 1, 2) : from_state(reset * state.h, 2, 1);
      return {(1 - update) * f(1, gate(x, 1, 2) + kept) + update * state.h, state.c};
    }

    const Tensor sums = x + from_state(state.h, 0, 4);
    const auto opening = [&](int64_t i, const Tensor& c) {
      const Tensor peephole = gate(direction.peepholes, 0, i);
      return f(0, peephole.has_value() ? gate(sums, 1, i) + peephole * c : gate(sums, 1, i));
    };
    const Tensor input = opening(0, state.c);
    const Tensor forget = couples_gates_ ? 1 - input : opening(2, state.c);
    const Tensor c = forget * state.c + input * f(1, gate(sums, 1, 3));
    return {opening(1, c) * direction.activations[2](c), c};
  }

  CellKind kind_;
  std::string direction_;
  bool is_batch_first_, resets_last_, couples_gates_;
  double limit_;
  std::vector<Activation> activations_;
};

template <CellKind kind>
Lowering prepare(Attributes& attributes) {
  return Recurrence(attributes, kind);
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", 3, "xwwWXX", prepare<CellKind::gru>, 2},
      {"LSTM", 1, "xwwWXXXW", prepare<CellKind::lstm>, 3},
      {"RNN", 1, "xwwWXX", prepare<CellKind::rnn>, 2},
      {"com.microsoft.DynamicQuantizeLSTM", 0, "xqqWXXXWsxsx", prepare<CellKind::lstm>, 3},
  };
}

}  // namespace ferry::onnx
