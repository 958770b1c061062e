#include "reference/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/overloaded.hpp"

namespace ferry::core::reference {
namespace {

/// Calls `visit` with each index of the shape, in row-major order.
template <class Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  Shape index = repeated(shape.rank(), 0);
  for (int64_t left = shape.elements(); left > 0; --left) {
    visit(index);
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

int64_t position_of(const Layout& layout, const Shape& index) {
  int64_t position = layout.offset;
  for (int axis = 0; axis < index.rank(); ++axis) position += index[axis] * layout.strides[axis];
  return position;
}

Number plus(Number a, Number b) {
  const uint64_t wrapped = static_cast<uint64_t>(a.integer) + static_cast<uint64_t>(b.integer);
  return {a.real + b.real, static_cast<int64_t>(wrapped)};
}

Number reduced(Reducer reducer, bool floating, const std::vector<Number>& values) {
  const auto count = static_cast<double>(values.size());
  Number total;
  for (const Number& value : values) total = plus(total, value);
  if (reducer == Reducer::sum) return total;
  const double mean = total.real / count;
  if (reducer == Reducer::mean) return {mean};
  if (reducer == Reducer::variance) {
    long double squares = 0;  // Wider, or it would be less accurate than the f64 kernels.
    for (const Number& value : values) squares += (value.real - mean) * (value.real - mean);
    return {static_cast<double>(squares / count)};
  }
  const bool wants_largest = reducer == Reducer::max || reducer == Reducer::argmax;
  size_t best = 0;
  for (size_t at = 1; at < values.size() && !(floating && std::isnan(values[best].real)); ++at) {
    const Number& low = values[wants_largest ? best : at];
    const Number& high = values[wants_largest ? at : best];
    if (floating ? !(high.real <= low.real) : high.integer > low.integer) best = at;
  }
  return gives_position(reducer) ? Number{0, static_cast<int64_t>(best)} : values[best];
}

class Solver {
 public:
  Solver(const Problem& problem, const Reader& read) : problem_(problem), read_(read) {}

  std::vector<Number> outputs_at(const Shape& index) const {
    using Numbers = std::vector<Number>;
    const Numbers roots = std::visit(
        Overloaded{[&](const Elementwise&) { return Numbers{}; },
                   [&](const Reduction& op) { return reduction_at(op, index); },
                   [&](const Fold& op) { return Numbers{fold_at(op.windows, index)}; },
                   [&](const Concatenate& op) { return Numbers{part_at(op, index)}; },
                   [&](const Indexing& op) { return Numbers{indexing_at(op, index)}; },
                   [&](const SliceUpdate& op) { return Numbers{updated_at(op, index)}; },
                   [](const Scan&) -> Numbers {
                     throw Error("The reference for a scan is that of its body, step by step.");
                   },
                   [](const Composite&) -> Numbers {
                     throw Error("The reference for a composite is its decomposition.");
                   },
                   [](const Collective&) -> Numbers {
                     throw Error("One rank cannot check a collective.");
                   },
                   [&](const Matmul&) { return products_at(index); },
                   [&](const Convolution& op) { return Numbers{{convolution_at(op, index)}}; }},
        problem_.root);
    return stage_at(problem_.prologues.size(), index, roots);
  }

 private:
  std::vector<Number> stage_at(size_t number, const Shape& index,
                               std::span<const Number> roots = {}) const {
    const Stage& stage =
        number < problem_.prologues.size() ? problem_.prologues[number] : problem_.epilogue;
    int buffer = problem_.first_buffer(number);
    std::vector<Number> inputs;
    inputs.reserve(stage.inputs.size());
    for (const Operand& input : stage.inputs) {
      const int64_t position = position_of(input.layout, index);
      inputs.push_back(input.is_iota ? Number{0, position} : read_(buffer, input.dtype, position));
      ++buffer;
    }
    return evaluate(stage.expr, inputs, roots);
  }

  double factor(int number, const Shape& index) const {
    const Stage& stage = problem_.prologues[number];
    if (!stage.is_plain()) return stage_at(number, index)[0].real;
    const Operand& input = stage.inputs[0];
    return read_(problem_.first_buffer(number), input.dtype, position_of(input.layout, index)).real;
  }

  std::vector<Number> reduction_at(const Reduction& op, Shape index) const {
    const Stage& prologue = problem_.prologues[0];
    std::vector<std::vector<Number>> values(op.reducers.size());
    for_each_index(picked(prologue.shape, op.axes), [&](const Shape& inner) {
      for (int i = 0; i < inner.rank(); ++i) index[op.axes[i]] = inner[i];
      const std::vector<Number> loaded = stage_at(0, index);
      for (size_t i = 0; i < values.size(); ++i) values[i].push_back(loaded[i]);
    });
    std::vector<Number> results;
    for (size_t i = 0; i < values.size(); ++i) {
      results.push_back(reduced(op.reducers[i], is_floating(prologue.expr.dtype(i)), values[i]));
    }
    return results;
  }

  Number fold_at(const Windows& windows, const Shape& index) const {
    Number total;
    for_each_index(windows.size, [&](const Shape& tap) {
      Shape source = {index[0], index[1]};
      for (int axis = 0; axis < tap.rank(); ++axis) {
        const int64_t along =
            index[axis + 2] - windows.start[axis] - tap[axis] * windows.dilation[axis];
        const int64_t window = along / windows.stride[axis];
        if (along < 0 || along % windows.stride[axis] != 0 || window >= windows.count[axis]) return;
        source.push_back(window);
      }
      total = plus(total, stage_at(0, joined(source, tap))[0]);
    });
    return total;
  }

  Number part_at(const Concatenate& op, Shape index) const {
    size_t part = 0;
    for (; index[op.axis] >= problem_.prologues[part].shape[op.axis]; ++part) {
      index[op.axis] -= problem_.prologues[part].shape[op.axis];
    }
    return stage_at(part, index)[0];
  }

  Number updated_at(const SliceUpdate& op, const Shape& index) const {
    const int64_t start = stage_at(2, {0})[0].integer;
    const int64_t count = problem_.prologues[1].shape[op.axis];
    const bool fits = start >= 0 && start <= problem_.epilogue.shape[op.axis] - count;
    if (!fits || index[op.axis] < start || index[op.axis] >= start + count)
      return stage_at(0, index)[0];
    Shape within = index;
    within[op.axis] -= start;
    return stage_at(1, within)[0];
  }

  Number indexing_at(const Indexing& op, const Shape& index) const {
    const auto at = [&](int stage, int64_t along) {
      return stage_at(stage, {index[0], along, index[2]})[0];
    };
    const int64_t length = problem_.prologues[0].shape[1];
    const bool floating = is_floating(problem_.prologues[0].expr.dtype());
    if (op.kind == Indexing::Kind::gather) {
      const int64_t position = at(1, index[1]).integer;
      return position >= 0 && position < length ? at(0, position) : Number{};
    }
    std::vector<Number> values;
    for (int64_t along = 0; along < length; ++along) {
      if (op.kind == Indexing::Kind::scan && along > index[1]) break;
      if (op.kind == Indexing::Kind::segments && at(1, along).integer != index[1]) continue;
      values.push_back(at(0, along));
    }
    if (op.kind != Indexing::Kind::argsort)
      return values.empty() ? Number{} : reduced(op.reducer, floating, values);
    std::vector<int64_t> order(length);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t first, int64_t second) {
      const Number& low = values[op.descending ? second : first];
      const Number& high = values[op.descending ? first : second];
      return floating ? !std::isnan(low.real) && !(high.real <= low.real)
                      : low.integer < high.integer;
    });
    return {0, order[index[1]]};
  }

  std::vector<Number> products_at(Shape index) const {
    std::vector<Number> found = {{matmul_at(index)}};
    if (problem_.partner_distance() == 0) return found;
    index[index.rank() - 2] ^= 1;
    found.push_back({matmul_at(index)});
    return found;
  }

  double matmul_at(const Shape& in_epilogue) const {
    const Shape shape = problem_.root_shape();
    Shape index = shape;
    int64_t number = position_of(row_major_layout(problem_.epilogue.shape), in_epilogue);
    for (int axis = shape.rank() - 1; axis >= 0; number /= shape[axis--])
      index[axis] = number % shape[axis];
    const int last = index.rank() - 1;
    Shape left = index;
    Shape right = index;
    double total = 0;
    for (int64_t k = 0; k < problem_.prologues[0].shape[last]; ++k) {
      left[last] = right[last - 1] = k;
      total += factor(0, left) * factor(1, right);
    }
    return total;
  }

  double convolution_at(const Convolution& op, const Shape& index) const {
    const int64_t ins = op.weight[1];
    const int64_t outs = op.weight[0] / op.groups;
    const int rank = index.rank();
    const auto meets = [&](int axis, int64_t output, int64_t tap) {
      return output * op.stride[axis - 2] + tap * op.dilation[axis - 2] - op.pad[axis - 2];
    };
    // Fills in the input's spatial position, and says whether it is outside the padding.
    const auto locate = [&](Shape& x, const Shape& y, const Shape& w) {
      for (int axis = 2; axis < rank; ++axis) {
        x[axis] = meets(axis, y[axis], w[axis]);
        if (x[axis] < 0 || x[axis] >= op.input[axis]) return false;
      }
      return true;
    };
    Shape x = index;
    Shape w = index;
    Shape y = index;
    double total = 0;
    if (op.direction == Direction::forward) {
      for_each_index(joined({1}, subshape(op.weight, 1, rank)), [&](const Shape& tap) {
        w = tap;
        w[0] = y[1];
        x[1] = y[1] / outs * ins + w[1];
        if (locate(x, y, w)) total += factor(0, x) * factor(1, w);
      });
    } else if (op.direction == Direction::weight_gradient) {
      x[1] = w[0] / outs * ins + w[1];
      for_each_index(joined({op.output[0], 1}, subshape(op.output, 2, rank)), [&](const Shape& at) {
        y = at;
        y[1] = w[0];
        x[0] = y[0];
        if (locate(x, y, w)) total += factor(0, x) * factor(1, y);
      });
    } else {
      for_each_index(joined({outs, 1}, subshape(op.weight, 2, rank)), [&](const Shape& tap) {
        w = tap;
        w[0] = y[1] = x[1] / ins * outs + tap[0];
        w[1] = x[1] % ins;
        for (int axis = 2; axis < rank; ++axis) {
          y[axis] = (x[axis] - meets(axis, 0, w[axis])) / op.stride[axis - 2];
          if (y[axis] < 0 || y[axis] >= op.output[axis]) return;
          if (meets(axis, y[axis], w[axis]) != x[axis]) return;
        }
        total += factor(0, y) * factor(1, w);
      });
    }
    return total;
  }

  const Problem& problem_;
  const Reader& read_;
};

}  // namespace

std::vector<Number> outputs_at(const Problem& problem, const Reader& read, const Shape& index) {
  return Solver(problem, read).outputs_at(index);
}

void solve(const Problem& problem, std::span<void* const> buffers) {
  const Reader read = [&](int buffer, DType dtype, int64_t position) {
    return read_number(buffers[buffer], dtype, position);
  };
  const std::span<void* const> outputs = buffers.subspan(problem.first_output());
  for_each_index(problem.epilogue.shape, [&](const Shape& index) {
    const std::vector<Number> values = outputs_at(problem, read, index);
    for (size_t i = 0; i < values.size(); ++i) {
      const Operand& output = problem.outputs[i];
      write_number(outputs[i], output.dtype, position_of(output.layout, index), values[i]);
    }
  });
  if (!problem.side) return;
  const SidePass pass(problem);
  std::vector<void*> own;
  own.reserve(pass.buffers.size());
  for (const int buffer : pass.buffers) own.push_back(buffers[buffer]);
  solve(pass.problem, own);
}

}  // namespace ferry::core::reference
