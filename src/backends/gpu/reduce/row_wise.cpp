#include "backends/gpu/reduce/row_wise.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/elements.hpp"
#include "backends/gpu/language/warp.hpp"
#include "backends/gpu/reduce/accumulator.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

/// The pieces that a thread reads before it uses any, so that their loads are in flight together.
constexpr int pieces_in_flight = 3;
constexpr int slot_bytes = 8;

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
    const Accumulator per_lane(parts, lanes.width, Type::i32);
    const StageCode code(prologue, lanes);
    const Variables total(per_lane.empty());
    for_each_piece(code, lanes,
                   [&](Value index, const Position& /*position*/, Value guard,
                       const StageCode::Fetched& fetched) {
                     Values positions;
                     for (int lane = 0; lane < lanes.width; ++lane)
                       positions.push_back(index + lane);
                     const Values piece =
                         per_lane.single(code.evaluate_fetched(fetched), positions);
                     when(guard, [&] { total.set(per_lane.merged(total.get(), piece)); });
                   });
    const Accumulator whole = per_lane.with_lanes(1);
    Values state = per_lane.lane_of(total.get(), 0);
    for (int lane = 1; lane < lanes.width; ++lane)
      state = whole.merged(state, per_lane.lane_of(total.get(), lane));
    for (int bits = 1; bits < team_; bits *= 2) state = whole.merged(state, partners(state, bits));
    const StageCode writer(epilogue, {});
    when(has_row_ & (member_ == 0), [&] {
      writer.write(writer.at(indices_), true, whole.results(state, size(shape_[axis_])));
    });
  }

 private:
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

  /// The state of the thread whose number differs by `bits`.
  Values partners(Values state, int bits) const {
    const auto is_one_word = [](const Value& value) { return size_of(value.type) == 4; };
    if (bits < warp_threads && !are_warps_emulated() &&
        std::all_of(state.begin(), state.end(), is_one_word)) {
      for (Value& value : state) value = exchanged(value, bits);
      return state;
    }
    if (!exchange_) exchange_ = Kernel::current().allocate_shared(threads_ * slot_bytes);
    for (Value& value : state) {
      store({*exchange_, thread_index(), slot_bytes}, {value});
      barrier();
      value = load({*exchange_, thread_index() ^ bits, slot_bytes}, value.type, 1)[0];
      barrier();
    }
    return state;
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

}  // namespace

void add_rows(Assembly& assembly, std::span<const Problem> chain) {
  const Shape& shape = chain[0].prologues[0].shape;
  const auto axis = static_cast<int>(std::get<Reduction>(chain[0].root).axes[0]);
  // With few blocks on each multiprocessor, the rows in hand stay in L2 from one pass to the next.
  const int most = std::bit_floor<unsigned>(assembly.target().max_block_threads);
  const bool is_long = shape[axis] > 16384 && !assembly.target().compiles_slowly;
  const int threads = std::min(is_long ? (getenv("FA_ROW") ? atoi(getenv("FA_ROW")) : 512) : 128, most);
  // A warp needs no barrier to merge its row, so more threads are only for long ones.
  int team = shape[axis] > 2048 ? threads : warp_threads;
  if (assembly.specialises())
    team = static_cast<int>(
        std::min<uint64_t>(std::bit_ceil<uint64_t>(ceil_div(shape[axis], 4)), team));
  team = std::min(team, assembly.target().compiles_slowly ? 2 : threads);
  assembly.add_kernel("row_wise", ceil_div(shape.elements() / shape[axis], threads / team), threads,
                      [&] {
                        const RowKernel kernel(shape, axis, team);
                        int first_buffer = 0;
                        const auto moved = [&](Mapping mapping) {
                          mapping.first_buffer += first_buffer;
                          return mapping;
                        };
                        for (const Problem& problem : chain) {
                          if (first_buffer > 0) barrier();
                          if (const auto* reduction = std::get_if<Reduction>(&problem.root)) {
                            kernel.reduce(*reduction, moved(terms_of(problem)),
                                          moved(epilogue_mapping(problem)));
                          } else {
                            kernel.map(moved(epilogue_mapping(problem)));
                          }
                          first_buffer += problem.end_of_outputs();
                        }
                      });
}

}  // namespace ferry::core::gpu
