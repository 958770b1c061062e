#include "backends/gpu/reduce/row_team.hpp"

#include <algorithm>

#include "backends/gpu/language/warp.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int slot_bytes = 8;

}  // namespace

Values RowTeam::merged(const Accumulator& accumulator, Values state) const {
  const auto is_one_word = [](const Value& value) { return size_of(value.type) == 4; };
  if (are_warps_emulated() || !std::ranges::all_of(state, is_one_word)) {
    for (int bits = 1; bits < members_; bits *= 2) {
      Values theirs = state;
      for (Value& value : theirs) value = partners(value, bits);
      state = accumulator.merged(state, theirs);
    }
    return state;
  }
  state = accumulator.across_warp(state, 1, std::min(members_, warp_threads));
  if (members_ <= warp_threads) return state;
  // The warps' states go to the lanes of each, which merge them in the same way.
  const int warps = threads_ / warp_threads, in_team = members_ / warp_threads;
  const Region memory = Kernel::current().allocate_shared(4 * warps * std::ssize(state));
  const Value warp = thread_index() / warp_threads;
  for (size_t i = 0; i < state.size(); ++i)
    store({memory, i * warps + warp, 4}, {state[i]}, thread_index() % warp_threads == 0);
  barrier();
  const Value source = warp / in_team * in_team + thread_index() % in_team;
  for (size_t i = 0; i < state.size(); ++i)
    state[i] = load({memory, i * warps + source, 4}, state[i].type, 1)[0];
  return accumulator.across_warp(state, 1, in_team);
}

/// That of the thread whose number differs by `bits`, through shared memory.
Value RowTeam::partners(Value value, int bits) const {
  if (!exchange_) exchange_ = Kernel::current().allocate_shared(threads_ * slot_bytes);
  store({*exchange_, thread_index(), slot_bytes}, {value});
  barrier();
  value = load({*exchange_, thread_index() ^ bits, slot_bytes}, value.type, 1)[0];
  barrier();
  return value;
}

void RowTeam::end_row() const {
  if (members_ > warp_threads) barrier();
}

}  // namespace ferry::core::gpu
