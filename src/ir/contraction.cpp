#include "ir/contraction.hpp"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/lists.hpp"

namespace ferry::core {
namespace {

struct Step {
  int loop;
  int64_t size = 1;
};

class Builder {
 public:
  int loop(Role role, int64_t size) {
    contraction.loops.push_back({role, size});
    return static_cast<int>(contraction.loops.size()) - 1;
  }

  std::vector<int> loops(Role role, const Shape& sizes) {
    std::vector<int> added;
    for (const int64_t size : sizes) added.push_back(loop(role, size));
    return added;
  }

  /// Call it once all the loops are added.
  Coordinate at(std::initializer_list<Step> steps, int64_t start = 0) const {
    Coordinate coordinate{start, std::vector<int64_t>(contraction.loops.size())};
    for (const Step& step : steps) coordinate.steps[step.loop] = step.size;
    return coordinate;
  }

  /// The one index that those loops make.
  Coordinate through(const std::vector<int>& loops) const {
    Coordinate coordinate = at({});
    int64_t step = 1;
    for (size_t i = loops.size(); i-- > 0; step *= contraction.loops[loops[i]].size)
      coordinate.steps[loops[i]] = step;
    return coordinate;
  }

  Coordinate within(int64_t extent, Coordinate coordinate) const {
    int64_t lowest = coordinate.start;
    int64_t highest = coordinate.start;
    for (size_t loop = 0; loop < coordinate.steps.size(); ++loop) {
      const int64_t travel = coordinate.steps[loop] * (contraction.loops[loop].size - 1);
      (travel < 0 ? lowest : highest) += travel;
    }
    coordinate.can_leave = lowest < 0 || highest >= extent;
    return coordinate;
  }

  Contraction contraction;
};

Contraction matmul(const Problem& problem) {
  const Shape& left = problem.prologues[0].shape;
  const Shape& result = problem.epilogue.shape;
  const int first_row = left.rank() - 2, first_column = first_column_axis(left, result);
  Builder b;
  const std::vector<int> batch = b.loops(Role::batch, subshape(result, 0, first_row));
  const std::vector<int> rows = b.loops(Role::row, subshape(result, first_row, first_column));
  const std::vector<int> columns =
      b.loops(Role::column, subshape(result, first_column, result.rank()));
  const int k = b.loop(Role::k, left[left.rank() - 1]);

  Contraction& c = b.contraction;
  for (const int loop : batch) c.left.push_back(b.at({{loop}}));
  c.right = c.left;
  extend(c.left, std::vector{b.through(rows), b.through({k})});
  extend(c.right, std::vector{b.through({k}), b.through(columns)});
  for (int axis = 0; axis < result.rank(); ++axis) c.result.push_back(b.at({{axis}}));
  if (problem.partner_distance() > 0) c.partner_loop = result.rank() - 2;
  return c;
}

/// The forward pass and the weight gradient: the same loops in other roles.
Contraction over_outputs(const Convolution& op) {
  const bool forward = op.direction == Direction::forward;
  const Role pixel_role = forward ? Role::row : Role::k;
  const Role patch_role = forward ? Role::k : Role::column;
  const int64_t outs = op.weight[0] / op.groups;
  Builder b;
  const int group = b.loop(Role::batch, op.groups);
  const int sample = b.loop(pixel_role, op.input[0]);
  const std::vector<int> pixel = b.loops(pixel_role, spatial_part(op.output));
  const int out = b.loop(forward ? Role::column : Role::row, outs);
  const std::vector<int> tap = b.loops(patch_role, spatial_part(op.weight));
  const int in = b.loop(patch_role, op.weight[1]);

  std::vector input = {b.at({{sample}}), b.at({{group, op.weight[1]}, {in}})};
  std::vector weight = {b.at({{group, outs}, {out}}), b.at({{in}})};
  std::vector output = {b.at({{sample}}), weight[0]};
  for (int axis = 0; axis < op.spatial_rank(); ++axis) {
    input.push_back(b.within(
        op.input[axis + 2],
        b.at({{pixel[axis], op.stride[axis]}, {tap[axis], op.dilation[axis]}}, -op.pad[axis])));
    weight.push_back(b.at({{tap[axis]}}));
    output.push_back(b.at({{pixel[axis]}}));
  }
  if (forward) return {b.contraction.loops, input, weight, output, 0, 1};
  return {b.contraction.loops, output, input, weight, 1, 0};
}

/// The data gradient at the input positions that leave the remainders `phase` by the stride. Only
/// some taps meet those, evenly spaced, which makes it a convolution of stride one.
Contraction data_gradient_phase(const Convolution& op, const Shape& phase) {
  Shape pixels;
  Shape taps;
  Shape first_tap;
  Shape tap_step;
  for (int axis = 0; axis < op.spatial_rank(); ++axis) {
    const int64_t stride = op.stride[axis];
    const int64_t size = op.weight[axis + 2];
    int64_t first = 0;
    while (first < size && (phase[axis] + op.pad[axis] - first * op.dilation[axis]) % stride != 0) {
      ++first;
    }
    first_tap.push_back(first);
    tap_step.push_back(stride / std::gcd(stride, op.dilation[axis]));
    taps.push_back(ceil_div(size - first, tap_step[axis]));
    pixels.push_back(ceil_div(op.input[axis + 2] - phase[axis], stride));
  }

  const int64_t outs = op.weight[0] / op.groups;
  Builder b;
  const int group = b.loop(Role::batch, op.groups);
  const int sample = b.loop(Role::row, op.input[0]);
  const std::vector<int> pixel = b.loops(Role::row, pixels);
  const int in = b.loop(Role::column, op.weight[1]);
  const std::vector<int> tap = b.loops(Role::k, taps);
  const int out = b.loop(Role::k, outs);

  Contraction& c = b.contraction;
  c.left = {b.at({{sample}}), b.at({{group, outs}, {out}})};
  c.right = {c.left[1], b.at({{in}})};
  c.result = {c.left[0], b.at({{group, op.weight[1]}, {in}})};
  for (int axis = 0; axis < op.spatial_rank(); ++axis) {
    const int64_t stride = op.stride[axis];
    const int64_t dilation = op.dilation[axis];
    const int64_t start = (phase[axis] + op.pad[axis] - first_tap[axis] * dilation) / stride;
    c.left.push_back(
        b.within(op.output[axis + 2],
                 b.at({{pixel[axis]}, {tap[axis], -tap_step[axis] * dilation / stride}}, start)));
    c.right.push_back(b.at({{tap[axis], tap_step[axis]}}, first_tap[axis]));
    c.result.push_back(b.at({{pixel[axis], stride}}, phase[axis]));
  }
  return c;
}

std::vector<Contraction> data_gradient(const Convolution& op) {
  Shape phases;
  for (int axis = 0; axis < op.spatial_rank(); ++axis) {
    phases.push_back(std::min(op.stride[axis], op.input[axis + 2]));
  }
  std::vector<Contraction> all;
  for (int64_t number = 0; number < phases.elements(); ++number) {
    Shape phase;
    int64_t rest = number;
    for (const int64_t count : phases) {
      phase.push_back(rest % count);
      rest /= count;
    }
    all.push_back(data_gradient_phase(op, phase));
  }
  return all;
}

}  // namespace

int64_t Contraction::size(Role role) const {
  int64_t product = 1;
  for (const Loop& loop : loops) product *= loop.role == role ? loop.size : 1;
  return product;
}

int first_column_axis(const Shape& left, const Shape& result) {
  const int64_t rows = subshape(left, 0, left.rank() - 1).elements();
  int axis = left.rank() - 1;
  while (subshape(result, 0, axis).elements() < rows) ++axis;
  return axis;
}

std::vector<Contraction> contractions_of(const Problem& problem) {
  const auto* convolution = std::get_if<Convolution>(&problem.root);
  if (convolution == nullptr) return {matmul(problem)};
  if (convolution->direction == Direction::data_gradient) return data_gradient(*convolution);
  return {over_outputs(*convolution)};
}

std::vector<int64_t> loop_strides(const std::vector<Coordinate>& coordinates,
                                  const Layout& layout) {
  std::vector<int64_t> strides(coordinates[0].steps.size());
  for (int axis = 0; axis < layout.rank(); ++axis) {
    for (size_t loop = 0; loop < strides.size(); ++loop) {
      strides[loop] += coordinates[axis].steps[loop] * layout.strides[axis];
    }
  }
  return strides;
}

}  // namespace ferry::core
