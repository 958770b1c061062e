#include "operation.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace ferry::core::onednn {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;

/// The one difference between oneDNN 2 and 3 that matters here. `hint` is a tuple that holds the
/// forward descriptor for a backward pass, and is otherwise empty.
template <class Primitive, class Hint, class... Parameters>
typename Primitive::primitive_desc descriptor_of(const Hint& hint,
                                                 const Parameters&... parameters) {
  const auto make = [&](const auto&... forward) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
    return {engine(), parameters..., forward..., attributes()};
#else
    return {typename Primitive::desc(parameters...), attributes(), engine(), forward...};
#endif
  };
  return std::apply(make, hint);
}

Dims dims_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

dnnl::memory::data_type type_of(DType dtype) {
  switch (dtype) {
    case DType::f32: return dnnl::memory::data_type::f32;
    case DType::f16: return dnnl::memory::data_type::f16;
    case DType::bf16: return dnnl::memory::data_type::bf16;
    default: throw Error(fmt::format("it has no {} kernels for the CPU", dtype));
  }
}

/// oneDNN recognises a layout by its strides, so axes of size one get theirs from `order` too.
Desc dense_desc(DType dtype, const Shape& shape, const AxisList& order) {
  Dims strides(shape.rank());
  int64_t stride = 1;
  for (int place = order.rank() - 1; place >= 0; --place) {
    strides[order[place]] = stride;
    stride *= shape[order[place]];
  }
  return {dims_of(shape), type_of(dtype), strides};
}

/// `likely_order` is preferred if the layout can be read that way.
Argument argument(int role, DType dtype, const Layout& layout, const AxisList& likely_order) {
  if (!is_dense(layout)) throw Error("an operand has gaps, or broadcast or reversed axes");
  if (layout.shape.elements() * size_of(dtype) > INT32_MAX) {
    throw Error("an operand is over 2 GB, and some of its kernels count bytes in 32 bits");
  }
  const bool is_likely = layout.strides == dense_layout(layout.shape, likely_order).strides;
  return {role, dense_desc(dtype, layout.shape, is_likely ? likely_order : memory_order(layout)),
          layout.offset * size_of(dtype)};
}

Operation matmul(const std::vector<Operand>& operands) {
  const auto matrices = [&](int role, const Operand& operand) {
    Layout layout = operand.layout;
    // oneDNN broadcasts a batch axis of size one.
    for (int axis = 0; axis < layout.rank() - 2; ++axis) {
      if (layout.strides[axis] == 0) layout.shape[axis] = 1;
    }
    return argument(role, operand.dtype, layout, row_major_order(layout.rank()));
  };
  const Argument left = matrices(DNNL_ARG_SRC, operands[0]);
  const Argument right = matrices(DNNL_ARG_WEIGHTS, operands[1]);
  const Argument result = matrices(DNNL_ARG_DST, operands[2]);
  return {descriptor_of<dnnl::matmul>(std::tuple{}, left.layout, right.layout, result.layout),
          {left, right, result}};
}

/// oneDNN gives the groups an axis of their own.
Shape grouped_weight(const Convolution& op) {
  if (op.groups == 1) return op.weight;
  return joined({op.groups, op.weight[0] / op.groups}, subshape(op.weight, 1, op.weight.rank()));
}

dnnl::primitive_desc convolution_descriptor(const Convolution& op, DType dtype, DType result) {
  Dims gaps;
  Dims far_pads;
  for (int axis = 0; axis < op.spatial_rank(); ++axis) {
    const int64_t reach = (op.weight[axis + 2] - 1) * op.dilation[axis];
    if (op.pad[axis] < 0 || op.far_pad(axis) <= -op.stride[axis]) {
      throw Error("the padding is negative");
    }
    if (std::max(op.pad[axis], op.far_pad(axis)) > reach) {
      throw Error("a window lies wholly in the padding");
    }
    gaps.push_back(op.dilation[axis] - 1);
    far_pads.push_back(std::max<int64_t>(op.far_pad(axis), 0));
  }
  const AxisList order = channels_last_order(op.input.rank());
  const Desc input = dense_desc(dtype, op.input, order);
  const Desc output = dense_desc(dtype, op.output, order);
  const auto weight_of = [&](DType type) {
    return Desc(dims_of(grouped_weight(op)), type_of(type), dnnl::memory::format_tag::any);
  };
  const Desc weight = weight_of(dtype);
  const Dims strides = dims_of(op.stride);
  const Dims pads = dims_of(op.pad);
  constexpr auto direct = dnnl::algorithm::convolution_direct;

  const bool goes_forward = op.direction == Direction::forward;
  auto forward = descriptor_of<dnnl::convolution_forward>(
      std::tuple{}, dnnl::prop_kind::forward_training, direct, input, weight,
      goes_forward ? dense_desc(result, op.output, order) : output, strides, gaps, pads, far_pads);
  if (goes_forward) return forward;
  if (op.direction == Direction::data_gradient) {
    return descriptor_of<dnnl::convolution_backward_data>(
        std::tuple{forward}, direct, dense_desc(result, op.input, order), weight, output, strides,
        gaps, pads, far_pads);
  }
  return descriptor_of<dnnl::convolution_backward_weights>(
      std::tuple{forward}, direct, input, weight_of(result), output, strides, gaps, pads, far_pads);
}

Operation convolution(const Convolution& op, const std::vector<Operand>& operands) {
  if (op.spatial_rank() < 1 || op.spatial_rank() > 3) {
    throw Error("it convolves along one to three axes");
  }
  constexpr int roles[][3] = {{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST},
                              {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
                              {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS}};
  Operation operation;
  for (int i = 0; i < 3; ++i) {
    const int role = roles[static_cast<int>(op.direction)][i];
    Layout layout = operands[i].layout;
    if (role == DNNL_ARG_WEIGHTS || role == DNNL_ARG_DIFF_WEIGHTS) {
      layout = reshaped_layout(layout, grouped_weight(op)).value();
    }
    operation.arguments[i] =
        argument(role, operands[i].dtype, layout, channels_last_order(layout.rank()));
  }
  operation.descriptor = convolution_descriptor(op, operands[0].dtype, operands[2].dtype);
  return operation;
}

}  // namespace

const dnnl::engine& engine() {
  static const auto& instance = *[] {
    // Plans hold their own primitives, so oneDNN's cache would mostly keep code for sizes that have
    // gone. A capacity that the program has chosen stays.
    constexpr int its_default = 1024, capacity = 128;
    if (dnnl::get_primitive_cache_capacity() == its_default)
      dnnl::set_primitive_cache_capacity(capacity);
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return instance;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

Operation operation_for(const Problem& problem) {
  const auto* op = std::get_if<Convolution>(&problem.root);
  return op != nullptr ? convolution(*op, problem.operands()) : matmul(problem.operands());
}

}  // namespace ferry::core::onednn
