// Operators that read, write or find elements by position.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "onnx/lowering.hpp"
#include "tensor/data.hpp"

namespace ferry::onnx {
namespace {

Lowering prepare_gather(Attributes& attributes) {
  return [given = attributes.integer("axis", 0)](const Call& call) {
    const Tensor x = call[0];
    const int axis = axis_of(x, given);
    if (!call.number(1) || call.shape(1).rank() > 0) return gather(x, call[1], axis);
    return select(x, axis, call.integer(1));
  };
}

/// The indices may be shorter than `x` along the other axes.
Lowering prepare_gather_elements(Attributes& attributes) {
  return [given = attributes.integer("axis", 0)](const Call& call) {
    Tensor x = call[0];
    const int axis = axis_of(x, given);
    for (int other = 0; other < x.rank(); ++other) {
      if (other != axis) x = slice(x, other, {0, call[1].size(other)});
    }
    return take_along_axis(x, call[1], axis);
  };
}

/// The row-major positions of coordinates in a shape. One that is outside it stays outside.
Tensor flat_positions(const std::vector<Tensor>& coordinates, const Shape& shape) {
  Tensor flat = zeros_like(coordinates[0]).to(DType::i64), is_inside = flat == 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const Tensor i = coordinates[axis].to(DType::i64);
    is_inside = is_inside & (i >= -shape[axis]) & (i < shape[axis]);
    flat = flat * shape[axis] + where(i < 0, i + shape[axis], i);
  }
  return where(is_inside, flat, shape.elements());
}

/// `x` with its first axes as one, and the rows of it that tuples of indices pick.
struct Rows {
  Rows(const Call& call, int64_t batch_axes) {
    const Tensor x = call[0], tuples = call[1];
    const int64_t depth = tuples.size(-1);
    expect(
        batch_axes >= 0 && batch_axes < tuples.rank() && depth > 0 &&
            batch_axes + depth <= x.rank() &&
            std::equal(x.shape().begin(), x.shape().begin() + batch_axes, tuples.shape().begin()),
        "indices into shape {} after {} batch axes, found shape {}", x.shape(), batch_axes,
        tuples.shape());
    std::vector<Tensor> coordinates;
    coordinates.reserve(x.rank());
    for (int axis = 0; axis < batch_axes; ++axis) {
      coordinates.push_back(call.positions(x.size(axis), tuples.rank() - 1 - axis));
    }
    for (const Tensor& coordinate : unstack(tuples, -1)) coordinates.push_back(coordinate);
    const Shape leading = subshape(x.shape(), 0, static_cast<int>(coordinates.size()));
    all = reshape(x, joined({leading.elements()}, subshape(x.shape(), leading.rank(), x.rank())));
    picked = flat_positions(coordinates, leading);
  }

  Tensor all, picked;
};

Lowering prepare_gather_nd(Attributes& attributes) {
  return [batch_axes = attributes.integer("batch_dims", 0)](const Call& call) {
    const Rows rows(call, batch_axes);
    return gather(rows.all, rows.picked);
  };
}

std::string reduction_of(Attributes& attributes) {
  return attributes.choice("reduction", {"none", "add", "max", "min"});
}

/// Without a reduction, the last update of a row wins.
Tensor updated(const Tensor& rows, const Tensor& picked, const Tensor& given,
               const std::string& reduction) {
  const Shape row = subshape(rows.shape(), 1, rows.rank());
  expect(given.shape() == joined(picked.shape(), row), "updates of shape {}, found {}",
         joined(picked.shape(), row), given.shape());
  const int64_t count = picked.elements(), size = rows.size(0);
  const Tensor places = reshape(picked, {count});
  const Tensor updates = reshape(given.to(rows.dtype()), joined({count}, row));
  if (reduction == "add") return (rows + scatter(updates, places, size)).to(rows.dtype());
  const Tensor last = scatter(positions(rows, count) + 1, places, size, {.combine = Combine::max});
  const Tensor is_updated = along_axis(last > 0, rows, 0);
  if (reduction == "none") {
    return count == 0 ? rows : where(is_updated, gather(updates, last - 1), rows);
  }
  const bool is_max = reduction == "max";
  const Tensor best =
      scatter(updates, places, size, {.combine = is_max ? Combine::max : Combine::min});
  return where(is_updated, is_max ? maximum(rows, best) : minimum(rows, best), rows);
}

Lowering prepare_scatter_nd(Attributes& attributes) {
  return [reduction = reduction_of(attributes)](const Call& call) {
    const Rows rows(call, 0);
    return reshape(updated(rows.all, rows.picked, call[2], reduction), call.shape(0));
  };
}

/// Exporters move whole rows by expanding their indices. So the last axes, while the indices only
/// repeat along them, count as one row.
Lowering prepare_scatter_elements(Attributes& attributes) {
  const int64_t given = attributes.integer("axis", 0);
  return [=, reduction = reduction_of(attributes)](const Call& call) {
    const Tensor x = call[0];
    Tensor indices = call[1];
    expect(indices.rank() == x.rank(), "indices of rank {}, found shape {}", x.rank(),
           indices.shape());
    const int along = axis_of(x, given);
    for (int last = x.rank() - 1; last > along && indices.size(last) == x.size(last); --last) {
      if (x.size(last) == 0 || (x.size(last) > 1 && layout_of(indices).strides[last] != 0)) break;
      indices = select(indices, last, 0);
    }
    const int rank = indices.rank();
    std::vector<Tensor> coordinates;
    coordinates.reserve(rank);
    for (int axis = 0; axis < rank; ++axis)
      coordinates.push_back(call.positions(indices.size(axis), rank - axis));
    coordinates[along] = indices;
    const Shape leading = subshape(x.shape(), 0, rank);
    const Tensor rows =
        reshape(x, joined({leading.elements()}, subshape(x.shape(), rank, x.rank())));
    return reshape(updated(rows, flat_positions(coordinates, leading), call[2], reduction),
                   x.shape());
  };
}

/// The row-major positions of the elements that are not zero, on the host.
Tensor nonzero_positions(const Tensor& x) {
  const std::vector<uint8_t> is_set = x.to(DType::boolean).to_vector<uint8_t>();
  std::vector<int64_t> found;
  for (int64_t i = 0; i < std::ssize(is_set); ++i) {
    if (is_set[i] != 0) found.push_back(i);
  }
  return Tensor(found, {std::ssize(found)});
}

Results nonzero(const Call& call) {
  const Shape& shape = call.shape(0);
  Tensor rest = unsqueeze(nonzero_positions(call.on_host(0)), 0);
  Tensor coordinates = slice(rest, 0, {0, 0});
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    const Tensor above = quotient(rest, Tensor({shape[axis]}, {}));
    coordinates = concatenate({rest - above * shape[axis], coordinates});
    rest = above;
  }
  return coordinates;
}

Lowering prepare_compress(Attributes& attributes) {
  return
      [flattens = !attributes.has("axis"), axis = attributes.integer("axis", 0)](const Call& call) {
        const Tensor x = flattens ? reshape(call[0], {call.shape(0).elements()}) : call[0];
        return gather(x, call.placed(nonzero_positions(call.on_host(1))), axis_of(x, axis));
      };
}

/// The numbers of a matrix's rows, sorted by their contents, in runs of equal ones.
template <class T>
std::vector<Integers> equal_rows(const Tensor& matrix) {
  const std::vector<T> values = matrix.to_vector<T>();
  const int64_t width = matrix.size(1);
  const auto precedes = [&](int64_t a, int64_t b) {
    const auto row = [&](int64_t i) { return std::span(values).subspan(i * width, width); };
    return std::ranges::lexicographical_compare(
        row(a), row(b), [](T x, T y) { return x < y || (std::isnan(y) && !std::isnan(x)); });
  };
  Integers order(matrix.size(0));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, precedes);
  std::vector<Integers> runs;
  for (const int64_t row : order) {
    if (runs.empty() || precedes(runs.back()[0], row)) runs.emplace_back();
    runs.back().push_back(row);
  }
  return runs;
}

Lowering prepare_unique(Attributes& attributes) {
  const bool flattens = !attributes.has("axis"), sorts = attributes.flag("sorted", true);
  return [=, given = attributes.integer("axis", 0)](const Call& call) -> Results {
    const auto shaped = [&](const Tensor& x) { return flattens ? reshape(x, {x.elements()}) : x; };
    const Tensor x = shaped(call.on_host(0));
    const int axis = axis_of(x, given);
    const int64_t count = x.size(axis);
    Integers order = axes_from(0, x.rank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    const Tensor matrix =
        reshape(permute(x, order), {count, x.elements() / std::max<int64_t>(count, 1)});
    std::vector<Integers> runs =
        is_floating(x.dtype()) ? equal_rows<double>(matrix) : equal_rows<int64_t>(matrix);
    if (!sorts) std::ranges::sort(runs);
    Integers firsts, inverse(count), counts;
    for (const Integers& run : runs) {
      for (const int64_t row : run) inverse[row] = std::ssize(firsts);
      firsts.push_back(run[0]);
      counts.push_back(std::ssize(run));
    }
    const Tensor picked(firsts, {firsts.size()});
    return {gather(shaped(call[0]), call.placed(picked), axis), picked, Tensor(inverse, {count}),
            Tensor(counts, {counts.size()})};
  };
}

Lowering prepare_reverse_sequence(Attributes& attributes) {
  const int64_t batch = attributes.integer("batch_axis", 1),
                time = attributes.integer("time_axis", 0);
  return [=](const Call& call) {
    const Tensor x = call[0];
    const int axis = axis_of(x, time);
    const Tensor steps = call.positions(x.size(axis), x.rank() - axis);
    const Tensor lengths = along_axis(call[1], x, axis_of(x, batch));
    return take_along_axis(x, where(steps < lengths, lengths - 1 - steps, steps), axis);
  };
}

Lowering prepare_top_k(Attributes& attributes) {
  attributes.ignore("sorted");
  const int64_t old_k = attributes.opset() < 10 ? attributes.count("k") : 0;
  const int64_t given = attributes.integer("axis", -1);
  return [=, largest = attributes.flag("largest", true)](const Call& call) -> Results {
    const Tensor x = call[0];
    const int axis = axis_of(x, given);
    const int64_t k = old_k > 0 ? old_k : call.integer(1);
    expect(k >= 0 && k <= x.size(axis), "a k from 0 to {}, found {}", x.size(axis), k);
    const Tensor places = slice(argsort(x, {axis, largest}), axis, {0, k});
    return {take_along_axis(x, places, axis), places};
  };
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Compress", 9, "xh", prepare_compress},
      {"Gather", 1, "xx", prepare_gather},
      {"GatherElements", 11, "xx", prepare_gather_elements},
      {"GatherND", 11, "xx", prepare_gather_nd},
      {"NonZero", 9, "h", plain<nonzero>},
      {"ReverseSequence", 10, "xx", prepare_reverse_sequence},
      {"Scatter", 9, "xxx", prepare_scatter_elements},
      {"ScatterElements", 11, "xxx", prepare_scatter_elements},
      {"ScatterND", 11, "xxx", prepare_scatter_nd},
      {"TopK", 1, "xH", prepare_top_k, 2},
      {"Unique", 11, "h", prepare_unique, 4},
  };
}

}  // namespace ferry::onnx
