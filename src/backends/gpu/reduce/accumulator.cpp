#include "backends/gpu/reduce/accumulator.hpp"

#include <limits>

#include "backends/gpu/language/math.hpp"
#include "backends/gpu/language/warp.hpp"

namespace ferry::core::gpu {
namespace {

/// A variance keeps a mean and the squared distances from it; a search, a value and its position.
int values_of(Reducer reducer) {
  return reducer == Reducer::variance || gives_position(reducer) ? 2 : 1;
}

bool seeks_largest(Reducer reducer) {
  return reducer == Reducer::max || reducer == Reducer::argmax;
}

Value extreme(Type type, bool largest) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (is_real(type)) return convert(largest ? infinity : -infinity, type);
  if (type == Type::i64) return largest ? INT64_MAX : INT64_MIN;
  return largest ? INT32_MAX : INT32_MIN;
}

Value beats(Reducer reducer, const Value& a, const Value& b) {
  return (seeks_largest(reducer) ? a > b : a < b) | (is_nan(a) & !is_nan(b));
}

}  // namespace

Accumulator::Accumulator(std::vector<Part> parts, int lanes, Type position_type)
    : parts_(std::move(parts)), lanes_(lanes), position_type_(position_type) {
  for (const Part& part : parts_) {
    if (part.reducer != Reducer::variance) continue;
    counts_ = true;
    count_type_ = std::max(count_type_, part.type);
  }
}

template <class Visit>
void Accumulator::for_each_slot(const Visit& visit) const {
  size_t place = counts_ ? 1 : 0;
  for (size_t part = 0; part < parts_.size(); ++part) {
    for (int lane = 0; lane < lanes_; ++lane, place += values_of(parts_[part].reducer)) {
      visit(part, lane, place);
    }
  }
}

Values Accumulator::empty() const {
  Values state(counts_ ? 1 : 0, convert(0, count_type_));
  for_each_slot([&](size_t part, int, size_t) {
    const auto [reducer, type] = parts_[part];
    state.push_back(picks_an_element(reducer) ? extreme(type, !seeks_largest(reducer))
                                              : convert(0, type));
    if (reducer == Reducer::variance) state.push_back(convert(0, type));
    if (gives_position(reducer)) state.push_back(extreme(position_type_, true));
  });
  return state;
}

Values Accumulator::single(const LaneValues& elements, const Values& positions) const {
  Values state(counts_ ? 1 : 0, convert(1, count_type_));
  for_each_slot([&](size_t part, int lane, size_t) {
    const auto [reducer, type] = parts_[part];
    state.push_back(elements[part][lane]);
    if (reducer == Reducer::variance) state.push_back(convert(0, type));
    if (gives_position(reducer)) state.push_back(convert(positions[lane], position_type_));
  });
  return state;
}

Values Accumulator::merged(const Values& a, const Values& b, bool are_in_order) const {
  Values state = a;
  Value share;
  if (counts_) {
    state[0] = a[0] + b[0];
    share = b[0] / select(state[0] == 0, 1, state[0]);
  }
  for_each_slot([&](size_t part, int, size_t at) {
    const auto [reducer, type] = parts_[part];
    if (reducer == Reducer::variance) {
      // Chan's formula, which never subtracts two large sums.
      const Value gap = b[at] - a[at];
      state[at] = fma(gap, convert(share, type), a[at]);
      state[at + 1] = fma(gap * convert(a[0] * share, type), gap, a[at + 1] + b[at + 1]);
    } else if (gives_position(reducer) && are_in_order) {
      const Value stays =
          (seeks_largest(reducer) ? b[at] <= a[at] : a[at] <= b[at]) | is_nan(a[at]);
      state[at] = (seeks_largest(reducer) ? larger_or_nan : smaller_or_nan)(a[at], b[at]);
      state[at + 1] = select(stays, a[at + 1], b[at + 1]);
    } else if (gives_position(reducer)) {
      const Value takes_b = select(b[at + 1] < a[at + 1], !beats(reducer, a[at], b[at]),
                                   beats(reducer, b[at], a[at]));
      state[at] = select(takes_b, b[at], a[at]);
      state[at + 1] = select(takes_b, b[at + 1], a[at + 1]);
    } else if (picks_an_element(reducer)) {
      state[at] = (seeks_largest(reducer) ? larger_or_nan : smaller_or_nan)(a[at], b[at]);
    } else {
      state[at] = a[at] + b[at];
    }
  });
  return state;
}

Values Accumulator::across_warp(const Values& state, int spacing, int threads) const {
  return butterfly(state, spacing, threads,
                   [&](const Values& a, const Values& b) { return merged(a, b); });
}

Values Accumulator::lane_of(const Values& state, int wanted) const {
  Values one(state.begin(), state.begin() + (counts_ ? 1 : 0));
  for_each_slot([&](size_t part, int lane, size_t at) {
    if (lane != wanted) return;
    for (int i = 0; i < values_of(parts_[part].reducer); ++i) one.push_back(state[at + i]);
  });
  return one;
}

LaneValues Accumulator::results(const Values& state, Value count) const {
  LaneValues values(parts_.size());
  for_each_slot([&](size_t part, int, size_t at) {
    const auto [reducer, type] = parts_[part];
    const Value last = state[at + values_of(reducer) - 1];
    const bool averages = reducer == Reducer::mean || reducer == Reducer::variance;
    values[part].push_back(averages ? last / convert(count, type) : last);
  });
  return values;
}

}  // namespace ferry::core::gpu
