#include "backends/gpu/reduce/row_wise.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/warp.hpp"
#include "backends/gpu/reduce/accumulator.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

/// The pieces that a thread reads before it uses any, so that their loads are in flight together.
constexpr int pieces_in_flight = 3;
constexpr int slot_bytes = 8;
constexpr int most_held_elements = 32;

class RowKernel {
 public:
  RowKernel(const Shape& shape, int axis, int team)
      : shape_(shape),
        axis_(axis),
        team_(team),
        threads_(Kernel::current().options().block_threads),
        member_(thread_index() % team) {
    std::vector<int64_t> kept(shape.begin(), shape.end());
    kept[axis] = 1;
    const Value row = block_index() * (threads_ / team) + thread_index() / team;
    has_row_ = row < size(shape.elements() / shape[axis]);
    indices_ = unravel(row, sizes(kept));
    indices_[axis] = 0;
  }

  void map(const Mapping& epilogue) const {
    const StageCode code(epilogue, lanes_of(epilogue));
    for_each_piece(code, lanes_of(epilogue),
                   [&](Value /*index*/, const Position& position, Value guard,
                       const StageCode::Fetched& fetched) {
                     code.write_fetched(position, guard, fetched, {});
                   });
  }

  void reduce(const Reduction& reduction, const Mapping& prologue, const Mapping& epilogue) const {
    std::vector<Accumulator::Part> parts;
    parts.reserve(reduction.reducers.size());
    for (const Reducer reducer : reduction.reducers)
      parts.push_back({reducer, type_for(prologue.expr->dtype(static_cast<int>(parts.size())))});
    const Lanes lanes = lanes_of(prologue);
    const StageCode code(prologue, lanes);
    const bool fits_registers = Kernel::current().options().specialised &&
                                !Kernel::current().target().compiles_slowly &&
                                shape_[axis_] <= team_ * most_held_elements;
    const auto is_moment = [](Reducer reducer) { return !picks_an_element(reducer); };
    const LaneValues results = fits_registers &&
                                       std::ranges::all_of(reduction.reducers, is_moment) &&
                                       std::ranges::count(reduction.reducers, Reducer::variance) > 0
                                   ? moments(parts, code, lanes)
                                   : merged_piece_by_piece(parts, code, lanes);
    const StageCode writer(epilogue, {});
    when(has_row_ & (member_ == 0), [&] { writer.write(writer.at(indices_), true, results); });
  }

 private:
  using Parts = std::vector<Accumulator::Part>;

  LaneValues merged_piece_by_piece(const Parts& parts, const StageCode& code, Lanes lanes) const {
    const Accumulator per_lane(parts, lanes.width, Type::i32), whole = per_lane.with_lanes(1);
    const Variables total(whole.empty());
    for_each_piece(code, lanes,
                   [&](Value index, const Position& /*position*/, Value guard,
                       const StageCode::Fetched& fetched) {
                     Values positions;
                     for (int lane = 0; lane < lanes.width; ++lane)
                       positions.push_back(index + lane);
                     const Values piece =
                         per_lane.single(code.evaluate_fetched(fetched), positions);
                     std::vector<Values> states;
                     states.reserve(lanes.width);
                     for (int lane = 0; lane < lanes.width; ++lane)
                       states.push_back(per_lane.lane_of(piece, lane));
                     for (size_t half = states.size() / 2; half > 0; half /= 2) {
                       for (size_t i = 0; i < half; ++i)
                         states[i] = whole.merged(states[i], states[i + half]);
                     }
                     when(guard, [&] { total.set(whole.merged(total.get(), states[0])); });
                   });
    return whole.results(over_team(whole, total.get()), size(shape_[axis_]));
  }

  /// With the row in registers, a variance is the mean and then the squares about it, which spares
  /// the divisions of merging.
  LaneValues moments(const Parts& parts, const StageCode& code, Lanes lanes) const {
    const Position start = code.at(indices_);
    const Value length = size(shape_[axis_]);
    std::vector<std::pair<Value, LaneValues>> pieces;
    for (int first = 0; first < shape_[axis_]; first += team_ * lanes.width) {
      const Value index = first + member_ * lanes.width;
      const Value exists =
          first + team_ * lanes.width <= shape_[axis_] ? Value(true) : index < length;
      pieces.emplace_back(exists,
                          code.evaluate(start + code.travel({axis_}, {index}), has_row_ & exists));
    }
    const auto sum_of = [&](size_t part, const std::function<Value(Value)>& term) {
      Value sum;
      for (const auto& [exists, elements] : pieces) {
        Value own;
        for (const Value& x : elements[part])
          own = &x == elements[part].data() ? term(x) : own + term(x);
        sum = &exists == &pieces[0].first ? select(exists, own, 0) : sum + select(exists, own, 0);
      }
      return over_team(Accumulator({{Reducer::sum, parts[part].type}}, 1, Type::i32), {sum})[0];
    };
    LaneValues results;
    std::map<int, Value> sums;
    for (size_t part = 0; part < parts.size(); ++part) {
      const int element = code.mapping().expr->results[part];
      if (!sums.contains(element)) sums[element] = sum_of(part, std::identity());
      Value result = sums[element];
      const Value count = convert(length, parts[part].type);
      if (parts[part].reducer != Reducer::sum) result = result / count;
      if (parts[part].reducer == Reducer::variance)
        result = sum_of(part, [&](Value x) { return (x - result) * (x - result); }) / count;
      results.push_back({result});
    }
    return results;
  }

  Lanes lanes_of(const Mapping& mapping) const {
    return {axis_, mapping.natural_width(axis_, shape_[axis_])};
  }

  void for_each_piece(const StageCode& code, Lanes lanes,
                      const std::function<void(Value index, const Position&, Value guard,
                                               const StageCode::Fetched&)>& body) const {
    const Value length = size(shape_[axis_]);
    const int stride = team_ * lanes.width;
    const bool is_specialised = Kernel::current().options().specialised;
    const int64_t pieces = is_specialised ? ceil_div(shape_[axis_], stride) : pieces_in_flight;
    const auto together = static_cast<int>(std::min<int64_t>(
        Kernel::current().target().compiles_slowly ? 1 : pieces_in_flight, pieces));
    const bool fills_all = is_specialised && shape_[axis_] % (stride * together) == 0;
    const Position start = code.at(indices_);
    loop(0, length, stride * together, [&](Value first) {
      std::vector<std::function<void()>> uses;
      for (int piece = 0; piece < together; ++piece) {
        const Value index = first + member_ * lanes.width + piece * stride;
        const Value guard = fills_all ? has_row_ : has_row_ & (index < length);
        const Position position = start + code.travel({axis_}, {index});
        uses.emplace_back([=, &body, fetched = code.fetch(position, guard)] {
          body(index, position, guard, fetched);
        });
      }
      for (const auto& use : uses) use();
    });
  }

  /// Every member gets it.
  Values over_team(const Accumulator& accumulator, Values state) const {
    const auto is_one_word = [](const Value& value) { return size_of(value.type) == 4; };
    const bool shuffles = !are_warps_emulated() && std::ranges::all_of(state, is_one_word);
    for (int bits = 1; bits < (shuffles ? std::min(team_, warp_threads) : team_); bits *= 2) {
      Values theirs = state;
      for (Value& value : theirs) value = shuffles ? exchanged(value, bits) : partners(value, bits);
      state = accumulator.merged(state, theirs);
    }
    if (!shuffles || team_ <= warp_threads) return state;
    // The warps' states go to the lanes of each, which merge them in the same way.
    const int warps = threads_ / warp_threads, in_team = team_ / warp_threads;
    const Region memory = Kernel::current().allocate_shared(4 * warps * std::ssize(state));
    const Value warp = thread_index() / warp_threads;
    for (size_t i = 0; i < state.size(); ++i)
      store({memory, i * warps + warp, 4}, {state[i]}, thread_index() % warp_threads == 0);
    barrier();
    const Value source = warp / in_team * in_team + thread_index() % in_team;
    for (size_t i = 0; i < state.size(); ++i)
      state[i] = load({memory, i * warps + source, 4}, state[i].type, 1)[0];
    for (int bits = 1; bits < in_team; bits *= 2) {
      Values theirs = state;
      for (Value& value : theirs) value = exchanged(value, bits);
      state = accumulator.merged(state, theirs);
    }
    return state;
  }

  /// That of the thread whose number differs by `bits`, through shared memory.
  Value partners(Value value, int bits) const {
    if (!exchange_) exchange_ = Kernel::current().allocate_shared(threads_ * slot_bytes);
    store({*exchange_, thread_index(), slot_bytes}, {value});
    barrier();
    value = load({*exchange_, thread_index() ^ bits, slot_bytes}, value.type, 1)[0];
    barrier();
    return value;
  }

  const Shape& shape_;
  int axis_, team_, threads_;
  Value member_, has_row_;
  Values indices_;  ///< Of the row's first element.
  mutable std::optional<Region> exchange_;
};

/// Terms that are made of halves have far larger errors in them than a rough function's.
Mapping terms_of(const Problem& reduction) {
  Mapping mapping = prologue_mapping(reduction, 0);
  const Operand* largest = dominant_operand(mapping.operands);
  mapping.may_be_rough = largest != nullptr && is_half(largest->dtype);
  return mapping;
}

/// The threads that share a row.
int team_for(const Assembly& assembly, int64_t length, int64_t rows) {
  const GpuTarget& target = assembly.target();
  if (target.compiles_slowly) return 2;
  // With few blocks on each multiprocessor, long rows stay in L2 from one pass to the next.
  int64_t team = length > 16384 ? 512 : length > 2048 ? 128 : warp_threads;
  if (assembly.specialises() && length <= 16384) {
    team =
        std::clamp<int64_t>(std::bit_ceil<uint64_t>(ceil_div(length, most_held_elements)), 8, 256);
    // Where there are few rows, the time is that of one thread's share.
    while (team < 256 && 4 * team < length && rows * team < 256 * target.multiprocessors) team *= 2;
  }
  return static_cast<int>(
      std::min<uint64_t>(team, std::bit_floor<uint64_t>(target.max_block_threads)));
}

}  // namespace

void add_rows(Assembly& assembly, std::span<const Problem> chain) {
  const Shape& shape = chain[0].prologues[0].shape;
  const auto axis = static_cast<int>(std::get<Reduction>(chain[0].root).axes[0]);
  const int team = team_for(assembly, shape[axis], shape.elements() / shape[axis]);
  const int threads = std::max(team, std::min(128, assembly.block_threads()));
  assembly.add_kernel(
      "row_wise", ceil_div(shape.elements() / shape[axis], threads / team), threads, [&] {
        const RowKernel kernel(shape, axis, team);
        int first_buffer = 0;
        const auto moved = [&](Mapping mapping) {
          mapping.first_buffer += first_buffer;
          return mapping;
        };
        for (const Problem& problem : chain) {
          if (first_buffer > 0) barrier();
          if (const auto* reduction = std::get_if<Reduction>(&problem.root)) {
            kernel.reduce(*reduction, moved(terms_of(problem)), moved(epilogue_mapping(problem)));
          } else {
            kernel.map(moved(epilogue_mapping(problem)));
          }
          first_buffer += problem.end_of_outputs();
        }
      });
}

}  // namespace ferry::core::gpu
