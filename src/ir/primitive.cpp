#include "ir/primitive.hpp"

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "base/overloaded.hpp"
#include "ir/graph.hpp"

namespace ferry::core {
namespace {

Layout sliced_layout(Layout layout, const Slice& slice) {
  if (slice.count > 0) layout.offset += slice.start * layout.strides[slice.axis];
  layout.shape[slice.axis] = slice.count;
  layout.strides[slice.axis] *= slice.count > 1 ? slice.step : 0;
  return layout;
}

Layout unfolded_layout(const Layout& layout, const Windows& windows) {
  Layout result = layout;
  for (int axis = 0; axis < windows.size.rank(); ++axis) {
    result = sliced_layout(
        result, {axis + 2, windows.start[axis], windows.count[axis], windows.stride[axis]});
    result.shape.push_back(windows.size[axis]);
    result.strides.push_back(
        windows.size[axis] > 1 ? layout.strides[axis + 2] * windows.dilation[axis] : 0);
  }
  return result;
}

Operand map_result(const Map& map, std::span<const Operand> inputs) {
  Shape shape;
  const Layout* largest = nullptr;
  for (const Operand& input : inputs) {
    const auto both = broadcast_shapes(shape, input.shape());
    if (!both) {
      throw ShapeError(fmt::format(
          "Shapes {} and {} do not broadcast. From the last axis, sizes must be equal or 1.", shape,
          input.shape()));
    }
    shape = *both;
    if (largest == nullptr || distinct_elements(input.layout) > distinct_elements(*largest)) {
      largest = &input.layout;
    }
  }
  AxisList order;
  if (map.order) {
    order = *map.order;
  } else if (largest != nullptr) {
    order = memory_order(broadcast_layout(*largest, shape));
  }
  return {map.expr->dtype(), dense_layout(shape, order)};
}

Layout channels_last_layout(const Shape& shape) {
  return dense_layout(shape, channels_last_order(shape.rank()));
}

void add_windows(Key& key, const Windows& windows) {
  key.add(windows.count, windows.size, windows.start, windows.stride, windows.dilation);
}

}  // namespace

int64_t Convolution::far_pad(int axis) const {
  const int64_t reach =
      (output[axis + 2] - 1) * stride[axis] + (weight[axis + 2] - 1) * dilation[axis] + 1;
  return reach - pad[axis] - input[axis + 2];
}

const Shape& Convolution::result_shape() const {
  if (direction == Direction::forward) return output;
  return direction == Direction::data_gradient ? input : weight;
}

std::vector<Operand> Scan::parts() const {
  std::vector<Operand> all;
  int64_t bytes = 0;
  for (const GraphOutput& output : body->outputs()) {
    const bool is_state = all.size() < carried;
    Operand part = {body->nodes()[output.node].result.dtype, output.layout};
    const int64_t pitch = round_up(part.buffer_bytes(), alignment);
    if (!is_state) {
      part.layout = {joined({steps}, part.shape()),
                     joined({steps > 1 ? pitch / size_of(part.dtype) : 0}, part.layout.strides)};
    }
    part.layout.offset = bytes / size_of(part.dtype);
    bytes += Shape{is_state ? 1 : steps, pitch}.elements();
    all.push_back(part);
  }
  return all;
}

bool Scan::operator==(const Scan& other) const {
  return carried == other.carried && scanned == other.scanned && steps == other.steps &&
         reverse == other.reverse && *body == *other.body;
}

std::optional<Layout> viewed_layout(const Primitive& view, const Layout& layout) {
  using Result = std::optional<Layout>;
  return std::visit(
      Overloaded{[&](const Reshape& op) -> Result { return reshaped_layout(layout, op.shape); },
                 [&](const Permute& op) -> Result { return permuted_layout(layout, op.axes); },
                 [&](const Broadcast& op) -> Result { return broadcast_layout(layout, op.shape); },
                 [&](const Slice& op) -> Result { return sliced_layout(layout, op); },
                 [&](const Unfold& op) -> Result { return unfolded_layout(layout, op.windows); },
                 [](const auto&) -> Result { return std::nullopt; }},
      view);
}

Operand result_of(const Primitive& primitive, std::span<const Operand> inputs) {
  const auto accumulated = [&](bool is_wide) {
    return is_wide ? compute_type(inputs[0].dtype) : inputs[0].dtype;
  };
  return std::visit(
      Overloaded{[&](const Map& map) { return map_result(map, inputs); },
                 [&](const Reduce& reduce) -> Operand {
                   Shape shape = inputs[0].shape();
                   for (const int64_t axis : reduce.axes) shape[axis] = 1;
                   return {reduce.dtype, dense_layout(shape, memory_order(inputs[0].layout))};
                 },
                 [&](const Fold& fold) -> Operand {
                   const Shape shape = joined(subshape(inputs[0].shape(), 0, 2), fold.space);
                   return {inputs[0].dtype, channels_last_layout(shape)};
                 },
                 [&](const Matmul& matmul) -> Operand {
                   Shape shape = inputs[0].shape();
                   shape[shape.rank() - 1] = inputs[1].shape()[shape.rank() - 1];
                   return {accumulated(matmul.is_wide), row_major_layout(shape)};
                 },
                 [&](const Convolution& convolution) -> Operand {
                   return {accumulated(convolution.is_wide),
                           channels_last_layout(convolution.result_shape())};
                 },
                 [&](const Concatenate& join) -> Operand {
                   Shape shape = inputs[0].shape();
                   for (const Operand& input : inputs.subspan(1))
                     shape[join.axis] += input.shape()[join.axis];
                   return {inputs[0].dtype, dense_layout(shape, memory_order(inputs[0].layout))};
                 },
                 [&](const Indexing& work) -> Operand {
                   const Shape& shape = inputs[0].shape();
                   return {work.kind == Indexing::Kind::argsort ? DType::i64 : inputs[0].dtype,
                           row_major_layout({shape[0], work.length, shape[2]})};
                 },
                 [](const Part& part) { return part.operand; },
                 [&](const SliceUpdate&) { return inputs[0]; },
                 [](const Scan& scan) -> Operand {
                   return {DType::u8, row_major_layout({scan.parts().back().buffer_bytes()})};
                 },
                 [](const Composite& composite) -> Operand { return composite.result; },
                 [&](const Collective& half) -> Operand {
                   const Operand& like = inputs[half.finishes ? 0 : 1];
                   return {like.dtype, row_major_layout(like.shape())};
                 },
                 [&](const auto&) -> Operand {
                   const Operand& base = inputs[0];
                   return {base.dtype, viewed_layout(primitive, base.layout).value(), base.is_iota};
                 }},
      primitive);
}

void append(Key& key, const Operand& operand) {
  key.add(operand.dtype, operand.layout, operand.is_iota);
}

void append(Key& key, const Fold& fold) {
  add_windows(key, fold.windows);
  key.add(fold.space, fold.gaps_are_ignored);
}

void append(Key& key, const Convolution& op) {
  key.add(op.direction, op.input, op.weight, op.output, op.stride, op.dilation, op.pad, op.groups,
          op.is_wide);
}

void append(Key& key, const Indexing& work) {
  key.add(work.kind, work.length, work.reducer, work.descending);
}

void append(Key& key, const Composite& composite) {
  key.add(composite.name.size());
  for (const char letter : composite.name) key.add(letter);
  key.add(composite.attributes, composite.result, composite.plain_inputs, composite.parts);
}

void append(Key& key, const Scan& scan) {
  key.add(*scan.body, scan.carried, scan.scanned, scan.steps, scan.reverse);
}

void append(Key& key, const Collective& collective) {
  key.add(static_cast<void*>(collective.transfer.get()), collective.finishes);
}

void append(Key& key, const Primitive& primitive) {
  key.add(static_cast<uint8_t>(primitive.index()));
  std::visit(
      Overloaded{
          [&](const Reshape& op) { key.add(op.shape); },
          [&](const Permute& op) { key.add(op.axes); },
          [&](const Broadcast& op) { key.add(op.shape); },
          [&](const Slice& op) { key.add(op.axis, op.start, op.count, op.step); },
          [&](const Unfold& op) { add_windows(key, op.windows); },
          [&](const Part& op) { key.add(op.operand); },
          [&](const SliceUpdate& op) { key.add(op.axis); }, [&](const Scan& op) { key.add(op); },
          [&](const Map& op) { key.add(*op.expr, op.order.value_or(AxisList{})); },
          [&](const Reduce& op) { key.add(op.axes, op.reducer, op.dtype); },
          [&](const Fold& op) { key.add(op); }, [&](const Matmul& op) { key.add(op.is_wide); },
          [&](const Convolution& op) { key.add(op); },
          [&](const Concatenate& op) { key.add(op.axis); },
          [&](const Indexing& op) { key.add(op); }, [&](const Composite& op) { key.add(op); },
          [&](const Collective& op) { key.add(op); }},
      primitive);
}

}  // namespace ferry::core
