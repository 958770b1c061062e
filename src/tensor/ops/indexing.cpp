#include "ferry/indexing.hpp"

#include <limits>

#include "base/format.hpp"
#include "ferry/elementwise.hpp"

#include "ferry/views.hpp"
#include "tensor/apply.hpp"
#include "tensor/diagnostics/bad_indices.hpp"
#include "tensor/ops/along_axis.hpp"
#include "tensor/ops/promotion.hpp"

namespace ferry {
namespace {

using core::joined;
using core::Reducer;
using core::subshape;

/// The shape with `middle` in place of its axes from `first` up to `last`.
Shape spliced(const Shape& shape, int first, int last, const Shape& middle) {
  return joined(joined(subshape(shape, 0, first), middle), subshape(shape, last, shape.rank()));
}

/// Can they be read without waiting for a device?
bool are_at_hand(const Tensor& indices) {
  const detail::TensorData& data = Internals::data(indices);
  return data.device->is_host() && !data.is_traced();
}

/// As i64, counted from the start.
Tensor positions_of(const char* function, const Tensor& indices, int64_t size) {
  if (is_floating(indices.dtype()) || indices.dtype() == DType::boolean) {
    throw ShapeError(
        fmt::format("{}: expected integer indices, found {}. Convert them with to(DType::i64).",
                    function, indices.dtype()));
  }
  Tensor wide = indices.to(DType::i64);
  const core::Operand& operand = Internals::data(wide).operand;
  if (operand.is_iota && core::buffer_extent(operand.layout) <= size) return wide;
  static const Pointwise is_outside(
      [](const Tensor& i, const Tensor& n) { return (i < -n) | (i >= n); });
  complain_where(is_outside(wide, size), wide,
                 {function, "{0}: index {1} is out of range for an axis of size {2}.", size, true});
  static const Pointwise wrapped(
      [](const Tensor& i, const Tensor& n) { return where(i < 0, i + n, i); });
  return wrapped(wide, size);
}

Tensor gathered(const Tensor& lines, const Tensor& positions) {
  Tensor values = gather_lines(lines, positions);
  // The error is this thread's, and another may be handed the result.
  if (!is_floating(values.dtype()) || are_at_hand(positions)) return values;
  return where((positions >= 0) & (positions < lines.size(1)), values,
               std::numeric_limits<double>::quiet_NaN());
}

Tensor scattered(const Tensor& lines, const Tensor& positions, int64_t size, Combine combine) {
  if (combine == Combine::sum) {
    return scatter_lines(lines.dtype() == DType::boolean ? lines.to(DType::i64) : lines, positions,
                         size, Reducer::sum);
  }
  if (combine == Combine::mean) {
    const DType dtype = as_floating(lines.dtype());
    const Tensor counts = scatter_lines(ones_like(positions), positions, size, Reducer::sum);
    const Tensor sums =
        scatter_lines(lines.to(core::compute_type(dtype)), positions, size, Reducer::sum);
    return (sums / maximum(counts, 1)).to(dtype);
  }
  // Each place gathers the first of its values that equals its extreme, which so gets the gradient.
  const Tensor values = stop_gradient(lines);
  const Tensor extremes =
      scatter_lines(values, positions, size, combine == Combine::max ? Reducer::max : Reducer::min);
  const int64_t count = lines.size(1);
  const Tensor from_end =
      count - iota(*Internals::data(lines).device, core::row_major_layout({1, count, 1}));
  const Tensor claims =
      where((values == gather_lines(extremes, positions)) | isnan(values), from_end, 0);
  return gather_lines(lines, count - scatter_lines(claims, positions, size, Reducer::max));
}

/// The shape that two tensors broadcast to along all axes but one, which gets size one.
Shape across(const char* function, const Tensor& x, const Tensor& indices, int axis) {
  const auto flat = [&](const Tensor& t) { return spliced(t.shape(), axis, axis + 1, {1}); };
  const auto both =
      x.rank() == indices.rank() ? core::broadcast_shapes(flat(x), flat(indices)) : std::nullopt;
  if (!both) {
    throw ShapeError(fmt::format(
        "{}: shape {} and indices {} must have one rank, and broadcast except along axis {}.",
        function, x.shape(), indices.shape(), axis));
  }
  return *both;
}

Tensor lines_across(const Tensor& x, const Shape& others, int axis) {
  return as_lines(broadcast_to(x, spliced(others, axis, axis + 1, {x.size(axis)})), axis, axis + 1);
}

}  // namespace

Tensor gather(const Tensor& x, const Tensor& indices, int axis) {
  axis = resolve_axis(axis, x.shape());
  const Tensor positions =
      as_lines(positions_of("gather", indices, x.size(axis)), 0, indices.rank());
  return reshape(gathered(as_lines(x, axis, axis + 1), positions),
                 spliced(x.shape(), axis, axis + 1, indices.shape()));
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int axis) {
  axis = resolve_axis(axis, x.shape());
  const Shape others = across("take_along_axis", x, indices, axis);
  const Tensor positions = positions_of("take_along_axis", indices, x.size(axis));
  return reshape(gathered(lines_across(x, others, axis), lines_across(positions, others, axis)),
                 spliced(others, axis, axis + 1, {indices.size(axis)}));
}

Tensor scatter(const Tensor& values, const Tensor& indices, int64_t size,
               const ScatterOptions& options) {
  const int first = resolve_axis(options.axis, values.shape(), 1 - indices.rank());
  const int last = first + indices.rank();
  if (subshape(values.shape(), first, last) != indices.shape()) {
    throw ShapeError(fmt::format(
        "scatter: expected the indices' shape {} at axis {} of the values, found values {}.",
        indices.shape(), first, values.shape()));
  }
  const Tensor positions = as_lines(positions_of("scatter", indices, size), 0, indices.rank());
  return reshape(scattered(as_lines(values, first, last), positions, size, options.combine),
                 spliced(values.shape(), first, last, {size}));
}

Tensor scatter_along_axis(const Tensor& values, const Tensor& indices, int64_t size,
                          const ScatterOptions& options) {
  const int axis = resolve_axis(options.axis, values.shape());
  const Shape others = across("scatter_along_axis", values, indices, axis);
  const Tensor positions =
      lines_across(positions_of("scatter_along_axis", indices, size), others, axis);
  const Tensor lines = broadcast_to(lines_across(values, others, axis), positions.shape());
  return reshape(scattered(lines, positions, size, options.combine),
                 spliced(others, axis, axis + 1, {size}));
}

Tensor update_slice(const Tensor& x, int axis, const TensorOrNumber& start, const Tensor& values) {
  axis = resolve_axis(axis, x.shape());
  if (values.rank() != x.rank() || values.size(axis) > x.size(axis) ||
      spliced(values.shape(), axis, axis + 1, {x.size(axis)}) != x.shape()) {
    throw ShapeError(fmt::format(
        "update_slice: expected values of shape {}, or shorter along axis {}, found {}.", x.shape(),
        axis, values.shape()));
  }
  const Tensor* given = Arguments::tensor_in(start);
  if (is_floating(Arguments::common_dtype({&start})) ||
      (given != nullptr && given->elements() != 1))
    throw ShapeError("update_slice: expected the start to be one integer.");
  core::Backend& device = *Internals::data(x).device;
  const Complaint complaint = {"update_slice", "{0}: expected a start from 0 to {3}, found {1}.",
                               x.size(axis) - values.size(axis) + 1, true};
  Tensor first;
  if (given != nullptr) {
    first = reshape(given->to(DType::i64), {1});
    complain_where((first < 0) | (first >= complaint.size), first, complaint);
  } else {
    const int64_t number = Arguments::integer_in(start);
    if (number < 0 || number >= complaint.size) complain(complaint, number);
    first = constant(device, {1}, static_cast<double>(number), DType::i64);
  }
  if (values.elements() == 0) return x;
  if (const Tensor word = bad_index_word(device); word.has_value())
    first = where(word == 0, first, -1);
  const core::AxisList order = core::memory_order(layout_of(x));
  const Tensor base = layout_of(x).offset == 0 ? in_order(x, order) : copy_in_order(x, order);
  return ferry::apply(core::SliceUpdate{axis}, {base, values.to(x.dtype()), densely(first)});
}

Tensor cumsum(const Tensor& x, int axis) {
  axis = resolve_axis(axis, x.shape());
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::i64;
  return reshape(running_sums(as_lines(x.to(core::compute_type(dtype)), axis, axis + 1)), x.shape())
      .to(dtype);
}

Tensor sort(const Tensor& x) { return sort(x, {}); }
Tensor argsort(const Tensor& x) { return argsort(x, {}); }

Tensor argsort(const Tensor& x, const SortOptions& options) {
  const int axis = resolve_axis(options.axis, x.shape());
  return reshape(argsort_lines(as_lines(x, axis, axis + 1), options.descending), x.shape());
}

Tensor sort(const Tensor& x, const SortOptions& options) {
  const int axis = resolve_axis(options.axis, x.shape());
  const Tensor lines = as_lines(x, axis, axis + 1);
  return reshape(gather_lines(lines, argsort_lines(lines, options.descending)), x.shape());
}

ValuesAndIndices top_k(const Tensor& x, int64_t k, int axis) {
  axis = resolve_axis(axis, x.shape());
  if (k < 0 || k > x.size(axis)) {
    throw ShapeError(
        fmt::format("top_k: cannot take {} from axis {} of shape {}.", k, axis, x.shape()));
  }
  const Tensor lines = as_lines(x, axis, axis + 1);
  const Tensor positions = slice(argsort_lines(lines, true), 1, {0, k});
  const Shape shape = spliced(x.shape(), axis, axis + 1, {k});
  return {reshape(gather_lines(lines, positions), shape), reshape(positions, shape)};
}

}  // namespace ferry
