#include "backends/cpu/gemm/matrix_view.hpp"

#include <algorithm>
#include <utility>

namespace ferry::core::cpu {
namespace {

void advance(simd::Place& place, const simd::Place& step, int64_t times) {
  place.position += step.position * times;
  for (int i = 0; i < simd::most_bounds; ++i) place.coordinates[i] += step.coordinates[i] * times;
}

}  // namespace

MatrixView::MatrixView(const Contraction& contraction, const std::vector<Coordinate>& coordinates,
                       const Layout& layout) {
  std::vector<simd::Place> steps;
  for (const int64_t stride : loop_strides(coordinates, layout)) steps.push_back({stride});
  origin_.position = layout.offset;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const Coordinate& coordinate = coordinates[axis];
    origin_.position += coordinate.start * layout.strides[axis];
    if (!coordinate.can_leave) continue;
    origin_.coordinates[bounds_.size()] = coordinate.start;
    for (size_t loop = 0; loop < steps.size(); ++loop) {
      steps[loop].coordinates[bounds_.size()] = coordinate.steps[loop];
    }
    bounds_.push_back(layout.shape[axis]);
  }

  for (size_t loop = steps.size(); loop-- > 0;) {
    const auto [role, size] = contraction.loops[loop];
    if (size <= 1) continue;
    Strides& list = strides_[static_cast<int>(role)];
    if (!list.empty()) {
      simd::Place gap = steps[loop];
      advance(gap, list.back().step, -list.back().size);
      if (gap.position == 0 && gap.coordinates == simd::Place{}.coordinates) {
        list.back().size *= size;
        continue;
      }
    }
    list.push_back({size, steps[loop]});
  }
  for (Strides& list : strides_) {
    if (list.empty()) list.push_back({1, {}});
  }
}

void MatrixView::move(simd::Place& origin, Role role, int64_t index) const {
  for (const Stride& stride : strides(role)) {
    if (index < stride.size) {
      advance(origin, stride.step, index);
      break;
    }
    advance(origin, stride.step, index % stride.size);
    index /= stride.size;
  }
}

void MatrixView::list_runs(Role role, Span span, int64_t batch, BlockTables::List& list) const {
  if (list.batch == batch && list.role == role && list.span == span) return;
  list.batch = batch;
  list.role = role;
  list.span = span;
  list.runs.clear();
  const int64_t longest = strides(role)[0].size, end = span.first + span.count;
  int64_t room = longest - (span.first < longest ? span.first : span.first % longest);
  for (int64_t index = span.first; index < end; index += std::exchange(room, longest)) {
    simd::Run& run = list.runs.emplace_back();
    if (batch >= 0) run.start = origin_;
    run.length = std::min(room, end - index);
    if (batch > 0) move(run.start, Role::batch, batch);
    move(run.start, role, index);
  }
}

simd::Block MatrixView::block(int64_t batch, Role line_role, Span lines, Role run_role,
                              Span elements, BlockTables& tables) const {
  list_runs(line_role, lines, batch, tables.lines);
  list_runs(run_role, elements, -1, tables.runs);
  return {tables.lines.runs, strides(line_role)[0].step, tables.runs.runs,
          strides(run_role)[0].step, bounds_};
}

double MatrixView::copy_cycles(Role run_role) const {
  constexpr double cycles_per_run = 12;
  const Stride& fastest = strides(run_role)[0];
  return cycles_per_run / static_cast<double>(fastest.size) +
         (fastest.step.position == 1 ? 0.2 : 1.5);
}

int64_t MatrixView::contiguous_length(Role role) const {
  const auto& [size, step] = strides(role)[0];
  return step.position == 1 && step.coordinates == simd::Place{}.coordinates ? size : 1;
}

MatrixView MatrixView::segment_starts() const {
  MatrixView starts = *this;
  if (contiguous_length(Role::k) == 1) return starts;
  Strides& list = starts.strides_[static_cast<int>(Role::k)];
  list.erase(list.begin());
  if (list.empty()) list.push_back({1, {}});
  return starts;
}

}  // namespace ferry::core::cpu
