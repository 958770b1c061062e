#include "backends/gpu/reduce/reduction.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

// Several items are read before any is merged, so that their loads are in flight together.
constexpr int items_in_flight = 4;
constexpr int64_t most_unrolled_items = 9;
// A thread with more items than this sums them in runs, or its rounding errors would pile up.
constexpr int longest_run = 128;
// Every value of a state takes a slot of this size in memory.
constexpr int slot_bytes = 8;

int64_t power_of_two_above(int64_t x) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(x)));
}

/// How a grid shares out `results` results, each of which merges `items` items.
struct Sharing {
  int64_t results, items;
  bool results_are_adjacent;
  int threads;
  int team = 1;  ///< The threads of a block that work on one result.
  int64_t splits = 1;
  bool serves_any_count = false;

  int results_per_block() const { return threads / team; }
  int64_t blocks() const { return ceil_div(results, results_per_block()) * splits; }
};

Sharing share_out(const Assembly& assembly, int64_t results, int64_t items,
                  bool results_are_adjacent, bool may_split) {
  Sharing sharing{results, items, results_are_adjacent, assembly.block_threads()};
  if (items <= most_unrolled_items) return sharing;
  const int64_t wanted_threads = assembly.target().multiprocessors * int64_t{1024};
  // Enough neighbouring threads must read neighbouring memory to fill whole cache lines. But on a
  // short row a large team would spend its time merging.
  const int64_t smallest =
      results_are_adjacent ? 1 : std::clamp<int64_t>(power_of_two_above(ceil_div(items, 8)), 4, 32);
  const int64_t largest =
      sharing.threads /
      (results_are_adjacent ? std::min<int64_t>(8, power_of_two_above(results)) : 1);
  const int64_t useful =
      std::min(ceil_div(wanted_threads, results), ceil_div(items, items_in_flight));
  sharing.team =
      static_cast<int>(std::min(std::max(power_of_two_above(useful), smallest), largest));
  // The second kernel costs about as much as a few rounds of reading.
  const int64_t rounds = items / (int64_t{sharing.team} * items_in_flight);
  if (may_split && rounds > 4) {
    sharing.splits =
        std::min(rounds, std::max<int64_t>(1, wanted_threads / sharing.threads / sharing.blocks()));
  }
  return sharing;
}

Values load_state(const Region& region, Value first, Value stride, const Values& like,
                  Value guard) {
  Values state;
  for (const Value& value : like) {
    state.push_back(
        load({region, first + stride * state.size(), slot_bytes}, value.type, 1, guard)[0]);
  }
  return state;
}

void store_state(const Region& region, Value first, Value stride, const Values& state,
                 Value guard) {
  for (size_t i = 0; i < state.size(); ++i) {
    store({region, first + stride * i, slot_bytes}, {state[i]}, guard);
  }
}

/// One thread's part in a kernel.
class Worker {
 public:
  explicit Worker(const Sharing& sharing) : sharing_(sharing), splits_(size(sharing.splits)) {
    const Value thread = thread_index();
    const int per_block = sharing.results_per_block();
    seat_ = sharing.results_are_adjacent ? thread % per_block : thread / sharing.team;
    member_ = sharing.results_are_adjacent ? thread / per_block : thread % sharing.team;
    if (sharing.team == 1) member_ = 0;
    const Value groups = tile_count(sharing.blocks() / sharing.splits);
    const Values place =
        sharing.splits > 1 ? unravel(block_index(), {splits_, groups}) : Values{0, block_index()};
    split = place[0];
    result = place[1] * per_block + seat_;
    has_result = result < size(sharing.results);
  }

  /// Merges the states that `state_of(item, guard)` gives for this thread's items. They
  /// `are_in_order` if a later item has only later positions.
  Values gather(const Accumulator& accumulator, bool are_in_order,
                const std::function<Values(Value, Value)>& state_of) const {
    if (sharing_.items == 0) return accumulator.empty();
    Value items = size(sharing_.items);
    if (sharing_.serves_any_count && items.is_constant() && sharing_.items > most_unrolled_items) {
      items = Kernel::current().argument(items);
    }
    if (items.is_constant() && sharing_.items <= most_unrolled_items) {
      std::vector<Values> states;
      states.reserve(sharing_.items);
      for (int item = 0; item < sharing_.items; ++item)
        states.push_back(state_of(item, has_result));
      Values total = states[0];
      for (const Values& state : std::span(states).subspan(1))
        total = accumulator.merged(total, state, are_in_order);
      return total;
    }
    const int in_flight = Kernel::current().target().compiles_slowly ? 1 : items_in_flight;
    const Value stride = splits_ * sharing_.team;
    const auto gather_range = [&](Value start, Value end) {
      const Variables total(accumulator.empty());
      loop(start, end, stride * in_flight, [&](Value first) {
        std::vector<std::pair<Value, Values>> read;
        for (int i = 0; i < in_flight; ++i) {
          const Value item = first + stride * i;
          const Value exists = i == 0 ? Value(true) : item < items;
          read.emplace_back(exists, state_of(item, has_result & exists));
        }
        for (const auto& item : read) {
          when(item.first, [&] { total.set(accumulator.merged(total.get(), item.second)); });
        }
      });
      return total.get();
    };
    const Value start = split * sharing_.team + member_;
    if (sharing_.items <= sharing_.splits * sharing_.team * longest_run)
      return gather_range(start, items);

    const Variables total(accumulator.empty());
    const Value run = stride * longest_run;
    loop(start, items, run, [&](Value first) {
      const Values part = gather_range(first, select(first + run < items, first + run, items));
      total.set(accumulator.merged(total.get(), part));
    });
    return total.get();
  }

  /// Calls `visit` for its first item.
  void foresee(const std::function<void(Value, Value)>& visit) const {
    const Value item = split * sharing_.team + member_;
    visit(item, has_result & (item < size(sharing_.items)));
  }

  /// Merges the team's states into that of its leader, halving the team each round.
  Values merge_team(const Accumulator& accumulator, const Values& own) const {
    if (sharing_.team == 1) return own;
    const int slots = sharing_.threads / 2;
    const Region exchange =
        Kernel::current().allocate_shared(static_cast<int64_t>(own.size()) * slots * slot_bytes);
    const auto slot_of = [&](Value member) {
      return sharing_.results_are_adjacent ? member * sharing_.results_per_block() + seat_
                                           : seat_ * (sharing_.team / 2) + member;
    };
    const Variables total(own);
    loop(0, std::countr_zero(static_cast<unsigned>(sharing_.team)), 1, [&](Value round) {
      const Value half = Value(sharing_.team / 2) >> round;
      store_state(exchange, slot_of(member_ - half), slots, total.get(),
                  is_within(member_ - half, half));
      barrier();
      when(member_ < half, [&] {
        total.set(accumulator.merged(total.get(),
                                     load_state(exchange, slot_of(member_), slots, own, true)));
      });
      barrier();
    });
    return total.get();
  }

  Value leads() const { return has_result & (member_ == 0); }

  Value result, has_result, split;

 private:
  const Sharing& sharing_;
  Value splits_, seat_, member_;
};

class ReducingKernels {
 public:
  ReducingKernels(Assembly& assembly, const ReducingJob& job)
      : assembly_(assembly),
        job_(job),
        lanes_are_kept_(std::ranges::count(job.kept, job.lanes.loop) > 0),
        per_item_(job.parts, job.lanes.width,
                  gemm(job.reduced) > INT32_MAX / 2 ? Type::i64 : Type::i32),
        per_result_(per_item_.with_lanes(lanes_are_kept_ ? job.lanes.width : 1)) {}

  void add() {
    const int width = job_.lanes.width;
    Sharing sharing = share_out(assembly_, gemm(job_.kept) / (lanes_are_kept_ ? width : 1),
                                gemm(job_.reduced) / (lanes_are_kept_ ? 1 : width),
                                lanes_are_kept_ || job_.results_interleave, job_.may_split);
    sharing.serves_any_count = job_.serves_any_count;
    const Values like = per_result_.empty();
    const int64_t states = sharing.results * sharing.splits;
    const Region partials =
        sharing.splits > 1
            ? assembly_.scratch(states * static_cast<int64_t>(like.size()) * slot_bytes)
            : Region();
    assembly_.add_kernel(job_.name, sharing.blocks(), sharing.threads, [&] {
      const Worker worker(sharing);
      const Values state = worker.merge_team(per_result_, read(worker));
      if (sharing.splits == 1) return write(worker, state);
      store_state(partials, worker.result * size(sharing.splits) + worker.split, size(states),
                  state, worker.leads());
    });
    if (sharing.splits == 1) return;

    const Sharing second = share_out(assembly_, sharing.results, sharing.splits, false, false);
    assembly_.add_kernel("finish_reduction", second.blocks(), second.threads, [&] {
      const Worker worker(second);
      const Value first = worker.result * size(sharing.splits);
      const Value stride = size(states);
      write(worker,
            worker.merge_team(per_result_,
                              worker.gather(per_result_, false, [&](Value item, Value guard) {
                                return load_state(partials, first + item, stride, like, guard);
                              })));
    });
  }

 private:
  int64_t gemm(const std::vector<int>& loops) const {
    int64_t result = 1;
    for (const int loop : loops) result *= job_.sizes[loop];
    return result;
  }

  Values sizes_of(const std::vector<int>& loops) const {
    Values result;
    for (const int loop : loops) {
      result.push_back(size(job_.sizes[loop] / (loop == job_.lanes.loop ? job_.lanes.width : 1)));
    }
    return result;
  }

  /// `indices`, with those of `loops` set from a position that counts whole sets of lanes.
  Values placed(Values indices, const std::vector<int>& loops, Value position,
                const Values& sizes) const {
    const Values unravelled = unravel(position, sizes);
    for (size_t i = 0; i < loops.size(); ++i) {
      indices[loops[i]] = unravelled[i] * (loops[i] == job_.lanes.loop ? job_.lanes.width : 1);
    }
    return indices;
  }

  Values result_indices(const Worker& worker) const {
    return placed(Values(job_.sizes.size()), job_.kept, worker.result, sizes_of(job_.kept));
  }

  Values read(const Worker& worker) const {
    const Values kept = result_indices(worker);
    const ReducingJob::Reader reader = job_.make_reader(job_.lanes, kept, worker.has_result);
    const Values reduced_sizes = sizes_of(job_.reduced);
    const int width = job_.lanes.width;
    if (job_.prefetch && Kernel::current().options().starts_early) {
      worker.foresee([&](Value item, Value guard) {
        job_.prefetch(job_.lanes, placed(kept, job_.reduced, item, reduced_sizes), guard);
      });
    }
    Values state = worker.gather(per_item_, true, [&](Value item, Value guard) {
      Values positions;
      for (int lane = 0; lane < width; ++lane)
        positions.push_back(lanes_are_kept_ ? item : item * width + lane);
      const LaneValues read = reader(placed(kept, job_.reduced, item, reduced_sizes), guard);
      return job_.elements_in_states > 0 ? read[0] : per_item_.single(read, positions);
    });
    if (lanes_are_kept_) return state;
    Values total = per_item_.lane_of(state, 0);
    for (int lane = 1; lane < width; ++lane)
      total = per_result_.merged(total, per_item_.lane_of(state, lane));
    return total;
  }

  void write(const Worker& worker, const Values& state) const {
    const StageCode code(*job_.epilogue, lanes_are_kept_ ? job_.lanes : Lanes());
    when(worker.leads(), [&] {
      Values indices = result_indices(worker);
      const LaneValues results = per_result_.results(
          state, size(job_.elements_in_states > 0 ? job_.elements_in_states : gemm(job_.reduced)));
      code.write(code.at(indices), true, results);
      if (!job_.partner_loop) return;
      indices[*job_.partner_loop] = 1;
      code.write(code.at(indices), true, {results[1], results[0]});
    });
  }

  Assembly& assembly_;
  const ReducingJob& job_;
  bool lanes_are_kept_;
  Accumulator per_item_, per_result_;
};

}  // namespace

void add_reducing_kernels(Assembly& assembly, const ReducingJob& job) {
  // Half of a block's states must fit in shared memory.
  ReducingJob fitted = job;
  const auto exchange_bytes = [&] {
    const size_t values = Accumulator(job.parts, fitted.lanes.width, Type::i32).empty().size();
    return static_cast<int64_t>(values) * slot_bytes * assembly.block_threads() / 2;
  };
  while (fitted.lanes.width > 1 &&
         exchange_bytes() > std::min<int64_t>(assembly.target().shared_bytes, 32768)) {
    fitted.lanes.width /= 2;
  }
  ReducingKernels(assembly, fitted).add();
}

}  // namespace ferry::core::gpu
