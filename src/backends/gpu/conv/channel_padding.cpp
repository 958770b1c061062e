#include "backends/gpu/conv/channel_padding.hpp"

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/codegen/stage_code.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

/// Each thread gathers a vector of channels at one pixel, or at one tap.
Region add_copy(Assembly& assembly, const Mapping& source, int64_t channels, const Operand& copy) {
  const Region padded = assembly.scratch(copy.buffer_bytes());
  const int width = copy.shape()[1] % 8 == 0 ? 8 : 4;
  const AxisList order = channels_last_order(copy.layout.rank());
  const Shape ordered = picked(copy.shape(), order);
  std::vector<int64_t> shape(ordered.begin(), ordered.end());
  shape.back() /= width;
  assembly.add_kernel_over("widen_channels", copy.shape().elements() / width, [&](Value item) {
    const StageCode code(source, {});
    const Value real_channels = size(channels);
    Values indices = unravel(item, sizes(shape));
    const Value first = shape.back() == 1 ? Value(0) : indices.back() * width;
    Values values;
    for (int lane = 0; lane < width; ++lane) {
      indices.back() = first + lane;
      const Position position = code.origin() + code.travel({order.begin(), order.end()}, indices);
      values.push_back(code.evaluate_or_zero(position, indices.back() < real_channels)[0]);
    }
    store_elements(padded, item * width, copy.dtype, values, true);
  });
  return padded;
}

}  // namespace

std::optional<ChannelPadding> ChannelPadding::of(const Problem& problem) {
  const auto* op = std::get_if<Convolution>(&problem.root);
  if (op == nullptr || op->groups != 1 || op->direction == Direction::data_gradient)
    return std::nullopt;
  const int64_t channels = op->input[1];
  const int64_t widened =
      round_up(channels, channels <= 4 ? 4 : 16 / size_of(problem.prologues[0].expr.dtype()));
  if (widened == channels || widened % 4 != 0) return std::nullopt;
  return ChannelPadding(problem, widened);
}

ChannelPadding::ChannelPadding(const Problem& problem, int64_t channels)
    : original_(&problem), widened_(problem) {
  auto& op = std::get<Convolution>(widened_.root);
  op.input[1] = op.weight[1] = channels;
  copied_stages_ = op.direction == Direction::forward ? 2 : 1;
  for (size_t stage = 0; stage < copied_stages_; ++stage) {
    const Shape& shape = stage == 0 ? op.input : op.weight;
    widened_.prologues[stage] =
        plain_stage({problem.prologues[stage].expr.dtype(),
                     dense_layout(shape, channels_last_order(shape.rank()))});
  }
}

Gemm ChannelPadding::gemm() const {
  Contraction contraction = contractions_of(widened_)[0];
  // The weight gradient of the extra channels is computed, but has nowhere to go.
  contraction.result[1].can_leave = copied_stages_ == 1;
  Gemm gemm(widened_, contraction);
  gemm.left.first_buffer = original_->first_buffer(contraction.left_stage);
  gemm.right.first_buffer = original_->first_buffer(contraction.right_stage);
  gemm.epilogue.first_buffer = original_->first_buffer(2);
  return gemm;
}

Gemm ChannelPadding::add_copies(Assembly& assembly) const {
  Gemm widened = gemm();
  for (size_t stage = 0; stage < copied_stages_; ++stage) {
    const bool is_left = copied_stages_ == 2 && stage == 0;
    (is_left ? widened.left : widened.right).first_buffer =
        add_copy(assembly, prologue_mapping(*original_, stage),
                 original_->prologues[stage].shape[1], widened_.prologues[stage].inputs[0])
            .buffer;
  }
  return widened;
}

}  // namespace ferry::core::gpu
