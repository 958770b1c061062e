#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "backends/cpu/evaluator.hpp"
#include "backends/cpu/kernels/kernels.hpp"
#include "backends/cpu/kernels/reduction_plan.hpp"
#include "base/parallel.hpp"

namespace ferry::core::cpu {
namespace {

/// The most tiles that are added one after another. Longer stretches are halved, so the rounding
/// error grows only with the logarithm of the length.
constexpr int64_t longest_chain = 32;
/// A reduction with fewer tiles of results than this is also split along its reduced axes.
constexpr int64_t enough_tasks = 64;
/// In tiles.
constexpr int64_t shortest_part = 16;

/// Partial results for some lanes: a plane of values and one of details for each accumulator.
struct Partials {
  void** planes;
  int64_t weight = 0;  ///< The number of elements behind each lane.
};

/// Memory for several Partials.
class Shelf {
 public:
  Shelf(const ReductionPlan& plan, int64_t count, int64_t lanes)
      : planes_each_(2 * std::ssize(plan.accumulators)),
        plane_bytes_(round_up(lanes * sizeof(double), cache_line)),
        memory_(count * planes_each_ * (plane_bytes_ + sizeof(void*))),
        planes_(reinterpret_cast<void**>(memory_.data() + count * planes_each_ * plane_bytes_)) {
    for (int64_t i = 0; i < count * planes_each_; ++i) {
      planes_[i] = memory_.data() + i * plane_bytes_;
    }
  }

  Partials empty(int64_t number) const { return {planes_ + number * planes_each_}; }

 private:
  int64_t planes_each_, plane_bytes_;
  Scratch memory_;
  void** planes_;
};

void copy_lanes(void* to, simd::Lanes from, int64_t count, int size) {
  const int64_t period = from.mask < 0 ? count : from.mask + 1;
  auto* bytes = static_cast<std::byte*>(to);
  if (size > 0) std::memcpy(bytes, from.data, std::min(period, count) * size);
  for (int64_t done = period; done < count && size > 0; done *= 2)
    std::memcpy(bytes + done * size, bytes, std::min(done, count - done) * size);
}

/// Merges into the first `count` lanes of `into`. `plane(i, size)` gives the other side's planes.
template <class Plane>
void merge(const ReductionPlan& plan, Partials& into, int64_t count, int64_t weight, bool is_later,
           const Plane& plane) {
  for (size_t i = 0; i < plan.accumulators.size(); ++i) {
    const Accumulator& accumulator = plan.accumulators[i];
    const simd::Lanes from[] = {plane(2 * i, accumulator.value_size),
                                plane(2 * i + 1, accumulator.detail_size)};
    void* values = into.planes[2 * i];
    void* details = into.planes[2 * i + 1];
    if (into.weight == 0) {
      copy_lanes(values, from[0], count, accumulator.value_size);
      copy_lanes(details, from[1], count, accumulator.detail_size);
    } else {
      const simd::MergeLoop loop = is_later ? accumulator.merge_later : accumulator.merge;
      loop(values, details, from, count, into.weight, weight);
    }
  }
  into.weight += weight;
}

/// Merges `count` lanes of `from`, starting at `first`.
void merge_partials(const ReductionPlan& plan, Partials& into, const Partials& from, int64_t first,
                    int64_t count) {
  merge(plan, into, count, from.weight, false, [&](size_t plane, int size) {
    return simd::Lanes{static_cast<std::byte*>(from.planes[plane]) + first * size};
  });
}

/// Reduces stretches of the prologue's tiles on one thread.
class Worker {
 public:
  Worker(const ReductionPlan& plan, std::span<const Buffer> buffers, int64_t longest_stretch)
      : plan_(plan),
        prologue_(plan.prologue, buffers),
        has_rows_(plan.prologue.tiling.lanes > plan.epilogue.tiling.lanes),
        rows_(plan, has_rows_ ? 1 : 0, plan.prologue.tiling.lanes),
        halves_(plan, std::bit_width(static_cast<uint64_t>((longest_stretch - 1) / longest_chain)),
                plan.epilogue.tiling.lanes) {}

  /// Reduces tiles that all belong to the same results into `total`, which must be empty.
  /// Returns the number of results.
  int64_t reduce(Partials& total, int64_t first, int64_t last, int depth = 0) {
    if (last - first <= longest_chain) {
      return has_rows_ ? add_rows(total, first, last) : add_columns(total, first, last);
    }
    const int64_t middle = first + (last - first) / 2;
    Partials second = halves_.empty(depth);
    reduce(total, first, middle, depth + 1);
    const int64_t columns = reduce(second, middle, last, depth + 1);
    merge_partials(plan_, total, second, 0, columns);
    return columns;
  }

 private:
  void add_loaded(Partials& into, int64_t lanes) {
    merge(plan_, into, lanes, 1, true, [&](size_t plane, int) { return prologue_.result(plane); });
  }

  int64_t add_columns(Partials& total, int64_t first, int64_t last) {
    int64_t lanes = 0;
    for (int64_t tile = first; tile < last; ++tile) {
      lanes = prologue_.evaluate(tile);
      add_loaded(total, lanes);
    }
    return lanes;
  }

  /// Adds tiles lane by lane for as long as they have the same size.
  int64_t add_rows(Partials& total, int64_t first, int64_t last) {
    Partials rows = rows_.empty(0);
    int64_t held = 0;
    for (int64_t tile = first; tile < last; ++tile) {
      const int64_t lanes = prologue_.evaluate(tile);
      if (lanes != held) collapse(total, rows, held);
      held = lanes;
      add_loaded(rows, lanes);
    }
    collapse(total, rows, held);
    return plan_.epilogue.tiling.lanes;
  }

  /// Empties `rows` into `total` by folding it in half again and again.
  void collapse(Partials& total, Partials& rows, int64_t lanes) {
    const int64_t columns = plan_.epilogue.tiling.lanes;
    if (columns == 1 && lanes > 0 &&
        std::ranges::all_of(plan_.accumulators,
                            [](const Accumulator& one) { return one.collapse != nullptr; })) {
      for (size_t i = 0; i < plan_.accumulators.size(); ++i)
        plan_.accumulators[i].collapse(rows.planes[2 * i], rows.planes[2 * i + 1], lanes,
                                       rows.weight);
      rows.weight *= std::exchange(lanes, 1);
    }
    for (int64_t count = lanes / columns; count > 0; count /= 2) {
      if (count % 2 == 1) merge_partials(plan_, total, rows, (count - 1) * columns, columns);
      const int64_t half = count / 2 * columns;
      if (half > 0) merge_partials(plan_, rows, rows, half, half);
    }
    rows.weight = 0;
  }

  const ReductionPlan& plan_;
  Evaluator prologue_;
  bool has_rows_;
  Shelf rows_, halves_;
};

class ReductionKernel final : public Runnable {
 public:
  explicit ReductionKernel(ReductionPlan plan)
      : plan_(std::move(plan)),
        groups_(plan_.epilogue.tiling.tiles),
        stretch_(plan_.prologue.tiling.tiles / groups_),
        parts_(std::clamp<int64_t>(stretch_ / shortest_part, 1, ceil_div(enough_tasks, groups_))),
        cycles_(plan_.prologue.tiling.tiles * plan_.prologue.cycles()) {}

  void run(std::span<const Buffer> buffers, Buffer /*workspace*/) const override {
    parts_ == 1 ? run_whole(buffers) : run_in_parts(buffers);
  }

 private:
  void run_whole(std::span<const Buffer> buffers) const {
    parallel_for(groups_, cycles_, [&](int64_t first, int64_t last) {
      Worker worker(plan_, buffers, stretch_);
      Evaluator epilogue(plan_.epilogue, buffers);
      const Shelf shelf(plan_, 1, plan_.epilogue.tiling.lanes);
      for (int64_t group = first; group < last; ++group) {
        Partials total = shelf.empty(0);
        worker.reduce(total, group * stretch_, (group + 1) * stretch_);
        epilogue.evaluate(group, total.planes);
      }
    });
  }

  void run_in_parts(std::span<const Buffer> buffers) const {
    const int64_t tasks = groups_ * parts_;
    const Shelf shelf(plan_, tasks, plan_.epilogue.tiling.lanes);
    std::vector<Partials> partials(tasks);
    std::vector<int64_t> columns(tasks);
    parallel_for(tasks, cycles_, [&](int64_t first, int64_t last) {
      Worker worker(plan_, buffers, stretch_);
      for (int64_t task = first; task < last; ++task) {
        partials[task] = shelf.empty(task);
        columns[task] =
            worker.reduce(partials[task], task * stretch_ / parts_, (task + 1) * stretch_ / parts_);
      }
    });
    Evaluator epilogue(plan_.epilogue, buffers);
    for (int64_t group = 0; group < groups_; ++group) {
      Partials* parts = &partials[group * parts_];
      for (int64_t gap = 1; gap < parts_; gap *= 2) {
        for (int64_t part = 0; part + gap < parts_; part += 2 * gap) {
          merge_partials(plan_, parts[part], parts[part + gap], 0, columns[group * parts_]);
        }
      }
      epilogue.evaluate(group, parts[0].planes);
    }
  }

  ReductionPlan plan_;
  int64_t groups_;   ///< Tiles of results.
  int64_t stretch_;  ///< Tiles of the prologue for each group.
  int64_t parts_;    ///< Tasks for each group.
  double cycles_;
};

}  // namespace

RunnablePtr reduction_kernel(const Problem& problem) {
  return std::make_shared<ReductionKernel>(plan_reduction(problem));
}

}  // namespace ferry::core::cpu
