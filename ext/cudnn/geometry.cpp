#include "geometry.hpp"

#include <algorithm>
#include <climits>

#include "base/format.hpp"

namespace ferry::core::cudnn {
namespace {

/// With `filler` at `place` if there is one spatial axis, since cuDNN wants two.
std::vector<int> widened(const Shape& numbers, int spatial_rank, int place, int filler) {
  std::vector<int> result(numbers.begin(), numbers.end());
  if (spatial_rank == 1) result.insert(result.begin() + place, filler);
  return result;
}

bool has_order(const Layout& layout, bool channels_last) {
  const auto order = channels_last ? channels_last_order : row_major_order;
  return layout.strides == dense_layout(layout.shape, order(layout.rank())).strides;
}

/// cuDNN tells formats apart by every stride, those of axes of size one included.
TensorGeometry tensor_geometry(const Layout& layout, bool prefer_channels_last) {
  const bool channels_last = has_order(layout, prefer_channels_last) == prefer_channels_last;
  const std::vector<int> sizes = widened(layout.shape, layout.rank() - 2, 2, 1);
  const int rank = static_cast<int>(sizes.size());
  const AxisList order = channels_last ? channels_last_order(rank) : row_major_order(rank);
  std::vector<int> strides(rank);
  for (int place = rank - 1, stride = 1; place >= 0; --place) {
    strides[order[place]] = stride;
    stride *= sizes[order[place]];
  }
  return {sizes, strides, channels_last};
}

std::string objection_to(const Operand& operand) {
  const Layout& layout = operand.layout;
  if (!has_order(layout, true) && !has_order(layout, false)) {
    return fmt::format("{} with strides {} is not dense with its channels first or last",
                       layout.shape, layout.strides);
  }
  // Some of its kernels count bytes in 32 bits, and then give wrong numbers rather than refuse.
  if (layout.shape.elements() * size_of(operand.dtype) > INT_MAX) {
    return fmt::format("{} takes 2^31 bytes or more", layout.shape);
  }
  return {};
}

std::string objection_to(const Convolution& op) {
  if (op.spatial_rank() < 1 || op.spatial_rank() > 3) return "it has one to three spatial axes";
  for (int axis = 0; axis < op.spatial_rank(); ++axis) {
    // The far padding may be larger than what the last window reaches, but not hold another window.
    const int64_t unused = op.pad[axis] - op.far_pad(axis);
    if (op.pad[axis] < 0 || unused < 0 || unused >= op.stride[axis]) {
      return fmt::format("its padding is the same at both ends and not negative, unlike {} and {}",
                         op.pad[axis], op.far_pad(axis));
    }
    if (op.input[axis + 2] + 2 * op.pad[axis] > INT_MAX ||
        std::max(op.stride[axis], op.dilation[axis]) > INT_MAX) {
      return "its padding, strides and dilations are 32-bit";
    }
  }
  return {};
}

}  // namespace

std::variant<Geometry, Refusal> geometry_of(const Problem& problem) {
  const auto& op = std::get<Convolution>(problem.root);
  if (std::string objection = objection_to(op); !objection.empty()) return Refusal{objection};
  for (const Operand& operand : problem.operands()) {
    // It chooses kernels before it sees the addresses.
    if (operand.layout.offset * size_of(operand.dtype) % 16 != 0) {
      return Refusal{"an operand is not aligned to 16 bytes"};
    }
  }

  const Operand& first = problem.prologues[0].inputs[0];
  const Operand& second = problem.prologues[1].inputs[0];
  const Operand& result = problem.outputs[0];
  const Operand& input = op.direction == Direction::data_gradient ? result : first;
  const Operand& weight = op.direction == Direction::weight_gradient ? result : second;
  const Operand& output = op.direction == Direction::forward         ? result
                          : op.direction == Direction::data_gradient ? first
                                                                     : second;
  bool channels_last = true;
  for (const Operand* operand : {&input, &weight, &output}) {
    if (std::string objection = objection_to(*operand); !objection.empty()) {
      return Refusal{objection};
    }
    channels_last = channels_last && has_order(operand->layout, true);
  }
  const int rank = op.spatial_rank();
  return Geometry{tensor_geometry(input.layout, channels_last),
                  tensor_geometry(weight.layout, channels_last),
                  tensor_geometry(output.layout, channels_last),
                  widened(op.pad, rank, 0, 0),
                  widened(op.stride, rank, 0, 1),
                  widened(op.dilation, rank, 0, 1),
                  static_cast<int>(op.groups)};
}

}  // namespace ferry::core::cudnn
