// A Fold's result is cut into regions in which every position is met by the same taps. Each region
// is then a sum over a strided view, or an Elementwise problem if it has one tap or none.

#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels/kernels.hpp"
#include "base/arithmetic.hpp"
#include "base/lists.hpp"

namespace ferry::core::cpu {
namespace {

/// A place, or a step, along one spatial axis.
struct Point {
  int64_t position = 0, window = 0, tap = 0;
};

struct Sweep {
  int64_t size = 1;
  Point step;
};

/// The points start + i * outer.step + j * inner.step. If the inner sweep stays at one position,
/// it is summed over.
struct Segment {
  Point start;
  Sweep outer, inner;
  bool has_taps = true;
};

/// One spatial axis of a Fold.
struct Axis {
  int64_t space, count, size, start, stride, dilation;
};

/// For windows that neither overlap nor have holes, where the taps can be an axis of the result.
std::vector<Segment> disjoint_segments(const Axis& axis) {
  const int64_t end = axis.start + (axis.count - 1) * axis.stride + axis.size;
  const Sweep windows{axis.count, {axis.stride, 1, 0}};
  const Sweep gaps{axis.count - 1, {axis.stride}};
  std::vector<Segment> segments = {
      {{axis.start}, windows, {axis.size, {1, 0, 1}}},
      {{0}, {axis.start, {1}}, {}, false},
      {{axis.start + axis.size}, gaps, {axis.stride - axis.size, {1}}, false},
      {{end}, {axis.space - end, {1}}, {}, false}};
  std::erase_if(segments, [](const Segment& s) { return s.outer.size < 1 || s.inner.size < 1; });
  return segments;
}

/// The segments of the positions phase + q * stride. Evenly spaced taps meet those, and tap `t`
/// does so for the `count` values of q from first_q + t * q_step.
void add_phase(const Axis& axis, int64_t phase, std::vector<Segment>& segments) {
  const int64_t tap_step = axis.stride / std::gcd(axis.stride, axis.dilation);
  const auto distance = [&](int64_t tap) { return axis.start + tap * axis.dilation - phase; };
  int64_t first_tap = 0;
  while (first_tap < axis.size && distance(first_tap) % axis.stride != 0) ++first_tap;
  const int64_t taps = ceil_div(axis.size - first_tap, tap_step);
  const int64_t first_q = distance(first_tap) / axis.stride;
  const int64_t q_step = tap_step * axis.dilation / axis.stride;

  const int64_t end_q = ceil_div(axis.space - phase, axis.stride);
  int64_t begun = 0;
  int64_t ended = 0;
  const auto begins_at = [&](int64_t t) { return t < taps ? first_q + t * q_step : end_q; };
  const auto ends_at = [&](int64_t t) { return t < taps ? begins_at(t) + axis.count : end_q; };
  for (int64_t q = 0; q < end_q;) {
    while (begins_at(begun) <= q) ++begun;
    while (ends_at(ended) <= q) ++ended;
    const int64_t next = std::min(begins_at(begun), ends_at(ended));
    segments.push_back(
        {{phase + q * axis.stride, q - begins_at(ended), first_tap + ended * tap_step},
         {next - q, {axis.stride, 1, 0}},
         {std::max<int64_t>(begun - ended, 1), {0, -q_step, tap_step}},
         begun > ended});
    q = next;
  }
}

std::vector<Segment> segments_of(const Axis& axis) {
  const bool is_solid = axis.dilation == 1 || axis.size == 1;
  if (is_solid && (axis.stride >= axis.size || axis.count == 1)) return disjoint_segments(axis);
  std::vector<Segment> segments;
  for (int64_t phase = 0; phase < std::min(axis.stride, axis.space); ++phase) {
    add_phase(axis, phase, segments);
  }
  return segments;
}

/// One segment for each spatial axis. Its axes are batch, channels, and each segment's two sweeps.
class Region {
 public:
  explicit Region(std::vector<Segment> segments) : segments_(std::move(segments)) {
    has_taps_ = std::all_of(segments_.begin(), segments_.end(),
                            [](const Segment& segment) { return segment.has_taps; });
    for (int axis = 0; axis < rank(); ++axis) {
      Sweep& inner = segments_[axis].inner;
      if (inner.step.position != 0 || inner.size == 1) continue;
      if (has_taps_) {
        summed_.push_back(3 + 2 * axis);
      } else {
        inner.size = 1;
      }
    }
  }

  RunnablePtr kernel(Problem problem) const {
    Stage& prologue = problem.prologues[0];
    for (Operand& input : prologue.inputs) input.layout = viewed(input.layout, true);
    for (Operand& input : problem.epilogue.inputs) input.layout = viewed(input.layout, false);
    for (Operand& output : problem.outputs) output.layout = viewed(output.layout, false);
    prologue.shape = viewed({prologue.shape, repeated(prologue.shape.rank(), 0)}, true).shape;
    problem.epilogue.shape = problem.outputs[0].shape();
    if (summed_.rank() == 0) return elementwise_kernel(without_root(problem));
    problem.root = Reduction{summed_, {Reducer::sum}};
    return reduction_kernel(problem);
  }

 private:
  int rank() const { return static_cast<int>(segments_.size()); }

  Layout viewed(const Layout& layout, bool is_unfolded) const {
    Layout view{subshape(layout.shape, 0, 2), subshape(layout.strides, 0, 2), layout.offset};
    for (int axis = 0; axis < rank(); ++axis) {
      const auto distance = [&](const Point& point) -> int64_t {
        if (!is_unfolded) return point.position * layout.strides[2 + axis];
        return point.window * layout.strides[2 + axis] +
               point.tap * layout.strides[2 + rank() + axis];
      };
      const Segment& segment = segments_[axis];
      view.offset += distance(segment.start);
      for (const Sweep& sweep : {segment.outer, segment.inner}) {
        const int64_t size = is_unfolded || sweep.step.position != 0 ? sweep.size : 1;
        view.shape.push_back(size);
        view.strides.push_back(size > 1 ? distance(sweep.step) : 0);
      }
    }
    return view;
  }

  /// The epilogue with the prologue, or zero, in place of the fusion root.
  Problem without_root(const Problem& problem) const {
    const Stage& prologue = problem.prologues[0];
    Problem result{.epilogue = {problem.epilogue.shape, prologue.inputs},
                   .outputs = problem.outputs};
    std::vector<Operand>& inputs = result.epilogue.inputs;
    extend(inputs, problem.epilogue.inputs);

    ExprBuilder builder;
    std::vector<Term> leaves;
    leaves.reserve(inputs.size());
    for (const Operand& input : inputs) {
      leaves.push_back(builder.input(static_cast<int>(leaves.size()), input.dtype));
    }
    const Term sum = has_taps_ ? builder.splice(prologue.expr, leaves)[0]
                               : builder.integer(0, prologue.expr.dtype());
    std::vector<Term> terms;
    for (const Instruction& instruction : problem.epilogue.expr.code) {
      if (instruction.op == ScalarOp::input) {
        terms.push_back(leaves[prologue.inputs.size() + instruction.payload]);
      } else {
        terms.push_back(instruction.op == ScalarOp::root ? sum : builder.copy(instruction, terms));
      }
    }
    std::vector<Term> results;
    for (const int index : problem.epilogue.expr.results) results.push_back(terms[index]);
    result.epilogue.expr = builder.finish(results);
    return result;
  }

  std::vector<Segment> segments_;
  bool has_taps_;
  AxisList summed_;
};

class FoldKernel final : public Runnable {
 public:
  explicit FoldKernel(const Problem& problem) : problem_(problem) {
    const Windows& windows = std::get<Fold>(problem.root).windows;
    const Shape& space = std::get<Fold>(problem.root).space;
    for (int axis = 0; axis < space.rank(); ++axis) {
      segments_.push_back(
          segments_of({space[axis], windows.count[axis], windows.size[axis], windows.start[axis],
                       windows.stride[axis], windows.dilation[axis]}));
      regions_ *= std::ssize(segments_.back());
    }
    // Only very large overlapping windows have more, and keeping them all would waste memory.
    constexpr int64_t most_kept = 256;
    for (int64_t region = 0; region < std::min(regions_, most_kept); ++region) {
      kept_.push_back(kernel_for(region));
    }
  }

  void run(std::span<const Buffer> buffers, Buffer workspace) const override {
    for (const RunnablePtr& kernel : kept_) kernel->run(buffers, workspace);
    for (int64_t region = std::ssize(kept_); region < regions_; ++region) {
      kernel_for(region)->run(buffers, workspace);
    }
  }

 private:
  RunnablePtr kernel_for(int64_t region) const {
    std::vector<Segment> chosen;
    for (const std::vector<Segment>& segments : segments_) {
      chosen.push_back(segments[region % std::ssize(segments)]);
      region /= std::ssize(segments);
    }
    return Region(chosen).kernel(problem_);
  }

  Problem problem_;
  std::vector<std::vector<Segment>> segments_;  ///< For each spatial axis.
  int64_t regions_ = 1;
  std::vector<RunnablePtr> kept_;
};

}  // namespace

RunnablePtr fold_kernel(const Problem& problem) { return std::make_shared<FoldKernel>(problem); }

}  // namespace ferry::core::cpu
