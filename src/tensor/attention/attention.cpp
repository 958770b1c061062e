#include "tensor/attention/attention.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "ferry/autocast.hpp"
#include "ferry/derivatives.hpp"
#include "ferry/reductions.hpp"
#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/attention/projections.hpp"
#include "tensor/autodiff/pullback.hpp"
#include "tensor/autodiff/recomputation.hpp"
#include "tensor/autodiff/shared_rule.hpp"
#include "tensor/ops/composite.hpp"

namespace ferry {
namespace {

using core::Attention;
using core::joined;
using core::subshape;
using Input = Attention::Input;
using Inputs = std::array<Tensor, Input::input_count>;

/// Over fewer keys there is no tile to skip.
constexpr int64_t fewest_keys_to_survey = 2 * Attention::block + 1;

Shape batch_of(const Tensor& x) { return subshape(x.shape(), 0, x.rank() - 2); }

Tensor with_rank(const Tensor& x, int rank) {
  return x.has_value() ? reshape(x, joined(core::repeated(rank - x.rank(), 1), x.shape())) : x;
}

/// That of `x`, but with the features last.
core::AxisList order_of(const Tensor& x) {
  core::AxisList order;
  for (const int64_t axis : core::memory_order(layout_of(x))) {
    if (axis != x.rank() - 1) order.push_back(axis);
  }
  return joined(order, {x.rank() - 1});
}

/// Kernels are fastest on rows that they can read in pieces of 16 bytes.
Tensor in_rows(const Tensor& x) {
  const core::Layout& layout = layout_of(x);
  const int last = x.rank() - 1, piece = 16 / size_of(x.dtype());
  const auto is_whole = [&](int64_t elements) { return elements % piece == 0; };
  const bool is_aligned =
      is_whole(layout.offset) &&
      std::all_of(layout.strides.begin(), layout.strides.begin() + last, is_whole);
  const bool is_so = layout.strides[last] == 1 && (is_aligned || !is_whole(x.size(last)));
  return is_so || x.size(last) == 1 ? x : copy_in_order(x, order_of(x));
}

/// Puts dense tensors one after the other in a buffer.
std::vector<core::Operand> in_one_buffer(std::vector<core::Operand> parts) {
  constexpr int64_t alignment = 256;
  for (size_t part = 1; part < parts.size(); ++part) {
    parts[part].layout.offset =
        core::round_up(parts[part - 1].buffer_bytes(), alignment) / size_of(parts[part].dtype);
  }
  return parts;
}

/// Gives the parts of a composite of those inputs that are present. The last reaches furthest.
std::vector<Tensor> run(Attention attention, std::string_view name, const Inputs& inputs,
                        const std::vector<core::Operand>& parts, double operations = 0) {
  const Tape::Pause unrecorded;
  std::vector<Tensor> present;
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (!inputs[input].has_value()) continue;
    attention.inputs |= 1U << input;
    present.push_back(inputs[input]);
  }
  core::Composite op = attention.composite(name);
  op.operations = operations;
  op.result = {DType::u8, core::row_major_layout({parts.back().buffer_bytes()})};
  op.parts = parts;
  const Tensor bytes = ferry::apply(op, std::span<const Tensor>(present));
  std::vector<Tensor> results;
  for (const core::Operand& part : op.parts)
    results.push_back(ferry::apply(core::Part{part}, bytes));
  return results;
}

/// One application of the composite, and its gradients.
class Application {
 public:
  Application(const AttentionCall& call, bool keeps_statistics)
      : call_(call),
        attributes_{.band = call.band,
                    .mask_keeps_bias = call.mask_keeps_bias,
                    .void_rows = call.void_rows} {
    const Tape::Pause unrecorded;
    take_inputs();
    survey();
    const Shape rows = subshape(call.q.shape(), 0, call.q.rank() - 1);
    // The heads lie as those of q do, which is how the next layer wants them.
    std::vector<core::Operand> parts = {
        {call.q.dtype(), core::dense_layout(joined(rows, {call.v.size(-1)}), order_of(call.q))}};
    if (keeps_statistics) parts.push_back({DType::f32, core::row_major_layout(joined(rows, {2}))});
    const std::vector<Tensor> results =
        run(attributes_, Attention::forward, inputs_, in_one_buffer(parts), operations(1, 1));
    inputs_[Input::result] = results[0];
    if (keeps_statistics) inputs_[Input::statistics] = results[1];
  }

  /// Gives the result, once. From then on it holds its tensors as a pullback does.
  Tensor take_result() {
    Tensor result = inputs_[Input::result];
    for (Tensor& held : inputs_) held = Recomputation::saved(held);
    for (Tensor* held :
         {&call_.q, &call_.k, &call_.v, &call_.mask, &call_.bias, &call_.gain, &call_.seeds})
      *held = Recomputation::saved(*held);
    return result;
  }

  /// Those of q, k and v.
  std::vector<Tensor> gradients(const Tensor& g) const {
    std::vector<core::Operand> parts;
    for (const Input input : {Input::q, Input::k, Input::v}) {
      const Tensor& x = inputs_[input];
      parts.push_back({x.dtype(), core::dense_layout(x.shape(), order_of(x))});
    }
    std::vector<Tensor> all =
        run(attributes_, Attention::backward, with(g), in_one_buffer(parts), operations(3, 2));
    return {all[0], summed_to(all[1], call_.k.shape()), summed_to(all[2], call_.v.shape())};
  }

  /// That of the tensor that they are the thirds of.
  Tensor gradient_of_whole(const core::Operand& whole, const Tensor& g) const {
    const std::vector parts = {Internals::data(call_.q).operand, Internals::data(call_.k).operand,
                               Internals::data(call_.v).operand, whole};
    return run(attributes_, Attention::backward, with(g), parts, operations(3, 2)).back();
  }

  Tensor bias_gradient(const Tensor& g) const {
    // Enough tiles to keep a GPU busy, as far as there are that many to add up.
    constexpr int64_t wanted_tiles = 1024;
    const Shape scores = call_.scores_shape(), &bias = inputs_[Input::bias].shape();
    Shape part = bias;
    int64_t tiles = batch_of(inputs_[Input::bias]).elements(),
            all_tiles = batch_of(call_.q).elements();
    for (const int axis : {scores.rank() - 2, scores.rank() - 1}) {
      if (bias[axis] == 1) part[axis] = std::min(scores[axis], Attention::block);
      tiles *= core::ceil_div(part[axis], Attention::block);
      all_tiles *= core::ceil_div(scores[axis], Attention::block);
    }
    const int64_t splits = std::min(all_tiles / tiles, core::ceil_div(wanted_tiles, tiles));
    const Tensor sums =
        run(attributes_, Attention::bias_backward, with(g),
            {{DType::f32, core::row_major_layout(joined({splits}, part))}}, operations(1, 1))[0];
    return summed_to(sums, call_.bias.shape()).to(call_.bias.dtype());
  }

  /// The kernels' gradients cannot be differentiated again.
  Tensor gradient_of_decomposition(Tensor AttentionCall::*input, const Tensor& g) const {
    const Autocast as_in_the_forward_pass(DType::f32);
    const auto of_one = [&](const Tensor& x) {
      AttentionCall call = call_;
      call.*input = x;
      return weighted_values(attention_weights(call), call.v);
    };
    return pullback(of_one, call_.*input).back(g);
  }

 private:
  void take_inputs() {
    const AttentionCall& call = call_;
    const int rank = call.q.rank();
    const auto for_each_head = [&](const Tensor& x) {
      return broadcast_to(in_rows(x), joined(batch_of(call.q), {x.size(-2), x.size(-1)}));
    };
    // As tensors, numbers that change do not compile again.
    const auto number = [&](double value) {
      return constant(*Internals::data(call.q).device, {}, value, DType::f32);
    };
    inputs_[Input::q] = in_rows(call.q);
    inputs_[Input::k] = for_each_head(call.k);
    inputs_[Input::v] = for_each_head(call.v);
    inputs_[Input::scale] = number(call.scale);
    if (call.cap != 0) inputs_[Input::cap] = number(call.cap);
    inputs_[Input::mask] = with_rank(call.mask, rank);
    inputs_[Input::bias] = with_rank(call.bias, rank);
    inputs_[Input::gain] = call.gain;
    if (!call.seeds.has_value()) return;
    inputs_[Input::seeds] = call.seeds;
    inputs_[Input::key_numbers] = key_numbers(call);
    inputs_[Input::threshold] = dropout_threshold(call);
  }

  /// A plan does this once for all the layers that have one mask, and once for good if that is
  /// constant.
  void survey() {
    Inputs offsets;
    Shape shape;
    for (const Input input : {Input::mask, Input::bias}) {
      offsets[input] = inputs_[input];
      if (offsets[input].has_value())
        shape = *core::broadcast_shapes(shape, offsets[input].shape());
    }
    const int rank = shape.rank();
    if (rank == 0 || shape[rank - 1] < fewest_keys_to_survey) return;
    // Reading a bias twice would cost more than it could save.
    const Tensor& bias = offsets[Input::bias];
    if (bias.has_value() && bias.size(-2) > 1 &&
        2 * shape.elements() > call_.scores_shape().elements())
      return;
    const int64_t blocks = core::ceil_div(shape[rank - 2], Attention::block) +
                           core::ceil_div(shape[rank - 1], Attention::block);
    const Shape spans = joined(subshape(shape, 0, rank - 2), {blocks, 4});
    // Exporters mask with the lowest number of the dtype, which only scores that are about to
    // overflow could make up for. Inside a band the row's largest bias may be out of reach.
    Attention surveyed = attributes_;
    if (!call_.band) surveyed.masking_gap = call_.q.dtype() == DType::f16 ? 64000 : 2e38;
    inputs_[Input::spans] =
        run(surveyed, Attention::survey, offsets, {{DType::i32, core::row_major_layout(spans)}})[0];
  }

  Inputs with(const Tensor& g) const {
    Inputs all = inputs_;
    all[Input::result_gradient] = in_rows(g.to(call_.q.dtype()));
    return all;
  }

  /// Of so many products over the features of q, and over those of v, as if nothing were masked.
  double operations(int like_q, int like_v) const {
    return 2.0 * call_.scores_shape().elements() *
           (like_q * call_.q.size(-1) + like_v * call_.v.size(-1));
  }

  AttentionCall call_;
  Attention attributes_;
  Inputs inputs_;
};

Tensor run_whole(const AttentionCall& call) {
  static constexpr Tensor AttentionCall::*members[] = {&AttentionCall::q, &AttentionCall::k,
                                                       &AttentionCall::v, &AttentionCall::bias};
  constexpr size_t of_bias = 3, of_whole = 4;
  // A tensor that the tapes do not follow stands for one that is absent.
  std::vector<Tensor> inputs = {call.q, call.k, call.v,
                                call.bias.has_value() ? call.bias : key_numbers(call)};
  const auto application =
      std::make_shared<Application>(call, std::ranges::any_of(inputs, Tape::any_follows));
  Tensor result = application->take_result();
  if (!Tape::any_is_active()) return result;

  std::optional<core::Operand> whole;
  if (const Tensor base = tensor_cut_in_three(call); base.has_value()) {
    inputs.push_back(base);
    whole = Internals::data(base).operand;
  }
  const auto of_qkv = std::make_shared<SharedRule>(
      [application](const Tensor& g) { return application->gradients(g); });
  Tape::record(inputs, result, [&](size_t input) -> Pullback {
    return [application, of_qkv, whole, input](const Tensor& g) -> Tensor {
      if (Tape::any_is_active())
        return input == of_whole ? Tensor()
                                 : application->gradient_of_decomposition(members[input], g);
      if (input == of_bias) return application->bias_gradient(g);
      if (input == of_whole) return application->gradient_of_whole(*whole, g);
      return whole ? Tensor() : of_qkv->take(input, g);
    };
  });
  return result;
}

/// With one query each, the heads that share keys are better taken as the queries of one head.
bool has_heads_for_queries(const AttentionCall& call) {
  return call.q.rank() > 2 && call.q.size(-2) == 1 && call.q.size(-3) > 1 && call.k.size(-3) == 1 &&
         call.v.size(-3) == 1 && !call.band;
}

}  // namespace

bool runs_whole(const AttentionCall& call) {
  if (!is_floating(call.q.dtype()) || call.q.rank() > Attention::most_batch_axes + 2 ||
      std::max(call.q.size(-2), call.k.size(-2)) > Attention::longest) {
    return false;
  }
  return is_claimed(Attention{.inputs = 0b111}.composite(Attention::forward),
                    {call.q, call.k, call.v});
}

Tensor attention(const AttentionCall& given) {
  if (!runs_whole(given)) return weighted_values(attention_weights(given), given.v);
  AttentionCall call = with_joined_projections(given);
  if (!has_heads_for_queries(call)) return run_whole(call);
  for (Tensor* x : {&call.q, &call.mask, &call.bias, &call.gain, &call.seeds}) {
    if (x->has_value()) *x = swap_axes(with_rank(*x, call.k.rank()), -2, -3);
  }
  return swap_axes(run_whole(call), -2, -3);
}

}  // namespace ferry
