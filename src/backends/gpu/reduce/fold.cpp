#include "backends/gpu/reduce/fold.hpp"

#include <algorithm>
#include <map>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/reduce/reduction.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int64_t most_unrolled_taps = 16;

Lanes lanes_of(const Problem& problem, const Mapping& epilogue, int innermost) {
  if (innermost >= 2) return {innermost};
  return {innermost, epilogue.natural_width(innermost, problem.epilogue.shape[innermost])};
}

/// Along one axis of a fold: the taps that can lie on a position.
class FoldAxis {
 public:
  /// Without dilation, only every stride-th tap can.
  static int64_t tap_step(const Windows& windows, int axis) {
    return windows.dilation[axis] == 1 ? windows.stride[axis] : 1;
  }

  FoldAxis(const Windows& windows, int axis)
      : count_(size(windows.count[axis])),
        taps_(size(windows.size[axis])),
        start_(size(windows.start[axis])),
        stride_(size(windows.stride[axis])),
        dilation_(size(windows.dilation[axis])) {}

  struct Source {
    Value window, tap, exists;
  };

  Source source(Value position, Value candidate) const {
    const Value from_start = position - start_;
    const Value tap = dilation_.is(1) ? from_start % stride_ + candidate * stride_ : candidate;
    const Value along = from_start - tap * dilation_;
    const Value window = along / stride_;
    return {window, tap,
            (along >= 0) & (window * stride_ == along) & (window < count_) & (tap < taps_)};
  }

 private:
  Value count_, taps_, start_, stride_, dilation_;
};

void add_fold_by_position(Assembly& assembly, const Problem& problem) {
  const Windows& windows = std::get<Fold>(problem.root).windows;
  const int axes = windows.size.rank();
  const Mapping source = prologue_mapping(problem, 0);
  Mapping epilogue = epilogue_mapping(problem);
  // The loops are the result's axes, then the candidate taps along each spatial one.
  ReducingJob job{.name = "fold",
                  .sizes = {problem.epilogue.shape.begin(), problem.epilogue.shape.end()},
                  .kept = epilogue.in_memory_order(consecutive(0, axes + 2)),
                  .reduced = consecutive(axes + 2, 2 * axes + 2),
                  .parts = {{Reducer::sum, type_for(problem.prologues[0].expr.dtype())}},
                  .epilogue = &epilogue,
                  .may_split = false};
  for (int axis = 0; axis < axes; ++axis) {
    job.sizes.push_back(ceil_div(windows.size[axis], FoldAxis::tap_step(windows, axis)));
  }
  for (Affine& form : epilogue.forms) form.steps.resize(job.sizes.size());
  const int innermost = job.kept.back();
  job.lanes = lanes_of(problem, epilogue, innermost);
  job.make_reader = [&](Lanes lanes, const Values& /*first*/, Value /*has_result*/) {
    std::vector<FoldAxis> along;
    along.reserve(axes);
    for (int axis = 0; axis < axes; ++axis) along.emplace_back(windows, axis);
    return [code = StageCode(source, lanes), along, axes](Values indices, Value guard) {
      for (int axis = 0; axis < axes; ++axis) {
        const auto [window, tap, exists] =
            along[axis].source(indices[2 + axis], indices[2 + axes + axis]);
        indices[2 + axis] = window;
        indices[2 + axes + axis] = tap;
        guard = guard & exists;
      }
      return LaneValues{code.evaluate_or_zero(code.at(indices), guard)};
    };
  };
  add_reducing_kernels(assembly, job);
}

/// A thread takes a cell of a stride along each axis. Which taps lie where in a cell is the same
/// for all, so it reads each window once and evaluates no tap in vain.
class CellKernel {
 public:
  CellKernel(const Problem& problem, const Mapping& source, const Mapping& epilogue, Lanes lanes,
             Values cell)
      : windows_(std::get<Fold>(problem.root).windows),
        shape_(problem.epilogue.shape),
        axes_(windows_.size.rank()),
        source_(source, lanes),
        epilogue_(epilogue, lanes),
        zeros_(lanes.width, convert(0, type_for(source.expr->dtype()))),
        cell_(std::move(cell)) {}

  void print() const {
    const auto places = offsets_within({windows_.stride.begin(), windows_.stride.end()});
    LaneValues sums(places.size(), zeros_);
    std::map<std::vector<int64_t>, StageCode::Fetched> of_windows;
    for (const std::vector<int64_t>& tap :
         offsets_within({windows_.size.begin(), windows_.size.end()})) {
      Values indices = cell_;
      Value exists = true;
      std::vector<int64_t> cells_back, place;
      for (int axis = 0; axis < axes_; ++axis) {
        const int64_t reach = windows_.start[axis] + tap[axis] * windows_.dilation[axis];
        cells_back.push_back(reach / windows_.stride[axis]);
        place.push_back(reach % windows_.stride[axis]);
        indices[2 + axis] = indices[2 + axis] - cells_back.back();
        exists = exists & is_within(indices[2 + axis], size(windows_.count[axis]));
        indices.emplace_back(tap[axis]);
      }
      const Position position = source_.at(indices);
      StageCode::Fetched& known = of_windows[cells_back];
      known = source_.fetch_still(position, exists, consecutive(2 + axes_, 2 + 2 * axes_), known);
      const Values terms = source_.evaluate_fetched(source_.fetch(position, exists, known))[0];
      Values& sum = sums[std::ranges::find(places, place) - places.begin()];
      for (size_t lane = 0; lane < sum.size(); ++lane)
        sum[lane] = select(exists, sum[lane] + terms[lane], sum[lane]);
    }
    for (size_t place = 0; place < places.size(); ++place) write(places[place], sums[place]);
  }

 private:
  void write(const std::vector<int64_t>& place, const Values& sums) const {
    Values indices = cell_;
    Value exists = true;
    for (int axis = 0; axis < axes_; ++axis) {
      indices[2 + axis] = indices[2 + axis] * windows_.stride[axis] + place[axis];
      exists = exists & (indices[2 + axis] < size(shape_[2 + axis]));
    }
    epilogue_.write(epilogue_.at(indices), exists, {sums});
  }

  const Windows& windows_;
  const Shape& shape_;
  int axes_;
  StageCode source_, epilogue_;
  Values zeros_;
  Values cell_;  ///< An index for each of the result's axes.
};

void add_fold_by_cell(Assembly& assembly, const Problem& problem) {
  const Mapping source = prologue_mapping(problem, 0), epilogue = epilogue_mapping(problem);
  Shape counts = problem.epilogue.shape;
  const std::vector<int> order = epilogue.in_memory_order(consecutive(0, counts.rank()));
  const Lanes lanes = lanes_of(problem, epilogue, order.back());
  counts[lanes.loop] /= lanes.width;
  for (int axis = 2; axis < counts.rank(); ++axis)
    counts[axis] = ceil_div(counts[axis], std::get<Fold>(problem.root).windows.stride[axis - 2]);
  assembly.add_kernel_over("fold_cells", counts.elements(), [&](Value item) {
    Values ordered, cell(order.size());
    for (const int axis : order) ordered.push_back(size(counts[axis]));
    ordered = unravel(item, ordered);
    for (size_t i = 0; i < order.size(); ++i) cell[order[i]] = ordered[i];
    cell[lanes.loop] = cell[lanes.loop] * lanes.width;
    CellKernel(problem, source, epilogue, lanes, cell).print();
  });
}

}  // namespace

void add_fold(Assembly& assembly, const Problem& problem) {
  const Windows& windows = std::get<Fold>(problem.root).windows;
  const int64_t positions = windows.stride.elements(), taps = windows.size.elements();
  const bool has_small_cells = positions > 1 && positions <= taps && taps <= most_unrolled_taps &&
                               std::ranges::min(windows.start) >= 0;
  (has_small_cells && assembly.specialises() ? add_fold_by_cell : add_fold_by_position)(assembly,
                                                                                        problem);
}

}  // namespace ferry::core::gpu
