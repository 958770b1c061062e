#include "backends/gpu/reduce/side_reduction.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/gpu/reduce/reduction.hpp"

namespace ferry::core::gpu {

SideReducer::SideReducer(Assembly& assembly, const Problem& problem)
    : SideReducer(assembly, SidePass(problem).problem, problem.end_of_outputs()) {
  side_ = &*problem.side;
}

SideReducer::SideReducer(Assembly& assembly, const Problem& reduction, int first_buffer)
    : assembly_(assembly),
      pass_(reduction),
      first_buffer_(first_buffer),
      channels_(reduction.epilogue.shape.elements()),
      states_(assembly.scratch(0)) {
  for (const Reducer reducer : std::get<Reduction>(reduction.root).reducers)
    parts_.push_back({reducer, Type::f32});
  values_ = std::ssize(accumulator().empty());
}

int64_t SideReducer::reserve(int64_t rows) {
  rows_ += rows;
  assembly_.enlarge(states_, rows_ * values_ * channels_ * size_of(Type::f32));
  return rows_ - rows;
}

Place SideReducer::place_of(Value row, Value channel, size_t value) const {
  return {states_, (row * values_ + value) * size(channels_) + channel, size_of(Type::f32)};
}

void SideReducer::put(Value row, Value channel, const Values& state, size_t first_value) const {
  for (size_t value = 0; value < state.size(); ++value) {
    store(place_of(row, channel, first_value + value), {state[value]}, channel < size(channels_));
  }
}

void SideReducer::add_last_kernel() {
  Mapping epilogue = epilogue_mapping(pass_);
  epilogue.first_buffer = first_buffer_;
  // The loops are the result's axes, and then the rows.
  const Shape& shape = pass_.epilogue.shape;
  std::vector<int64_t> loop_sizes(shape.begin(), shape.end());
  loop_sizes.push_back(rows_);
  for (Affine& form : epilogue.forms) form.steps.resize(loop_sizes.size());
  std::vector<int> kept = consecutive(0, shape.rank());
  std::erase_if(kept, [&](int axis) { return shape[axis] == 1 && (channels_ > 1 || axis > 0); });
  const auto read_state = [&](const Values& indices, Value guard) {
    Value channel = indices[kept[0]];
    for (const int axis : std::span(kept).subspan(1))
      channel = channel * size(shape[axis]) + indices[axis];
    Values state;
    for (int64_t value = 0; value < values_; ++value) {
      state.push_back(load(place_of(indices.back(), channel, value), Type::f32, 1, guard)[0]);
    }
    return LaneValues{state};
  };
  add_reducing_kernels(assembly_,
                       {.name = "finish_side_reduction",
                        .sizes = loop_sizes,
                        .kept = kept,
                        .reduced = {shape.rank()},
                        .lanes = {kept.back()},
                        .parts = parts_,
                        .make_reader = [&](Lanes, const Values&, Value) { return read_state; },
                        .epilogue = &epilogue,
                        .may_split = false,
                        .elements_in_states = pass_.prologues[0].shape.elements() / channels_,
                        .serves_any_count = true});
}

int Tally::registers(const SideReduction& side, int lanes) {
  const std::set<int> elements(side.elements.results.begin(), side.elements.results.end());
  const auto variances = std::ranges::count(side.reduction.reducers, Reducer::variance);
  return lanes * static_cast<int>(std::ssize(elements) + 2 * variances);
}

Tally::Tally(const SideReduction& side, int lanes) : side_(side), count_(convert(0, Type::f32)) {
  const Values zeros(lanes, convert(0, Type::f32));
  for (size_t part = 0; part < side.reduction.reducers.size(); ++part) {
    Sums& sums = by_element_.try_emplace(side.elements.results[part], Sums{part, Variables(zeros)})
                     .first->second;
    if (side.reduction.reducers[part] != Reducer::variance) continue;
    sums.pivots.emplace(zeros);
    sums.squares.emplace(zeros);
  }
}

void Tally::add(const LaneValues& elements, Value guard, bool may_be_first) const {
  when(guard, [&] {
    for (const auto& entry : by_element_) {
      const Sums& sums = entry.second;
      Values distances = elements[sums.part];
      if (sums.pivots) {
        when(may_be_first ? count_.get() == 0 : Value(false), [&] {
          Values pivots;
          // From an infinite one, a sum that should be infinite would be NaN.
          for (const Value& x : distances) pivots.push_back(select(abs(x) < INFINITY, x, 0));
          sums.pivots->set(pivots);
        });
        const Values pivots = sums.pivots->get();
        Values squares = sums.squares->get();
        for (size_t lane = 0; lane < squares.size(); ++lane) {
          distances[lane] = distances[lane] - pivots[lane];
          squares[lane] = multiply_add(distances[lane], distances[lane], squares[lane]);
        }
        sums.squares->set(squares);
      }
      Values totals = sums.distances.get();
      for (size_t lane = 0; lane < totals.size(); ++lane)
        totals[lane] = totals[lane] + distances[lane];
      sums.distances.set(totals);
    }
    count_.set(count_.get() + 1);
  });
}

Values Tally::lane(int lane) const {
  const std::vector<Reducer>& reducers = side_.reduction.reducers;
  const Value count = count_.get();
  Values state;
  if (std::count(reducers.begin(), reducers.end(), Reducer::variance) > 0) state.push_back(count);
  for (size_t part = 0; part < reducers.size(); ++part) {
    const Sums& sums = by_element_.at(side_.elements.results[part]);
    const Value distance = sums.distances.get()[lane];
    if (reducers[part] != Reducer::variance) {
      state.push_back(sums.pivots ? fma(count, sums.pivots->get()[lane], distance) : distance);
      continue;
    }
    const Value to_mean = distance * (1.0 / select(count == 0, 1, count));
    const Value squares = fma(-to_mean, distance, sums.squares->get()[lane]);
    state.push_back(sums.pivots->get()[lane] + to_mean);
    state.push_back(select(squares < 0, 0, squares));
  }
  return state;
}

int64_t ColumnMerge::bytes(const Accumulator& accumulator, int sharers, int columns) {
  return std::ssize(accumulator.empty()) * sharers * columns * size_of(Type::f32);
}

void ColumnMerge::offer(Value sharer, Value column, const Values& state) const {
  for (size_t value = 0; value < state.size(); ++value) {
    store({memory, (sharer * state.size() + value) * columns + column, 4}, {state[value]});
  }
}

void ColumnMerge::collect(Value thread, int threads,
                          const std::function<void(Value, const Values&)>& use) const {
  loop(thread, columns, threads, [&](Value column) {
    const Values empty = accumulator.empty();
    const Variables total(empty);
    loop(0, sharers, 1, [&](Value sharer) {
      Values state;
      for (size_t value = 0; value < empty.size(); ++value) {
        state.push_back(
            load({memory, (sharer * empty.size() + value) * columns + column, 4}, Type::f32, 1)[0]);
      }
      total.set(accumulator.merged(total.get(), state));
    });
    use(column, total.get());
  });
}

}  // namespace ferry::core::gpu
