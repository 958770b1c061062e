#include "backends/gpu/reduce/row_chain.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/language/warp.hpp"
#include "base/arithmetic.hpp"

namespace ferry::core::gpu {
namespace {

constexpr int most_held_elements = 32, most_summed_elements = 16;
/// A thread's sums down a column lose accuracy as they grow longer.
constexpr int64_t most_rows_in_turn = 256;

Mapping moved(Mapping mapping, size_t buffers) {
  mapping.first_buffer += static_cast<int>(buffers);
  return mapping;
}

/// Terms that are made of halves have far larger errors in them than a rough function's.
Mapping terms_of(const Problem& reduction) {
  Mapping mapping = prologue_mapping(reduction, 0);
  const Operand* largest = dominant_operand(mapping.operands);
  mapping.may_be_rough = largest != nullptr && is_half(largest->dtype);
  return mapping;
}

int64_t team_to_hold(int64_t length, int elements) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(length, elements)));
}

int64_t team_for(const Assembly& assembly, const RowChain& chain) {
  const GpuTarget& target = assembly.target();
  const int64_t length = chain.length;
  if (chain.column_sums) return std::max<int64_t>(team_to_hold(length, most_summed_elements), 2);
  if (target.compiles_slowly) return 2;
  // With few blocks on each multiprocessor, long rows stay in L2 from one pass to the next.
  if (length > 16384) return 512;
  if (!assembly.specialises()) return length > 2048 ? 128 : warp_threads;
  int64_t team = std::clamp<int64_t>(team_to_hold(length, most_held_elements), 8, 256);
  // Where there are few rows, the time is that of one thread's share.
  while (team < 256 && 4 * team < length && chain.rows * team < 256 * target.multiprocessors)
    team *= 2;
  return team;
}

/// The largest input of the first link, if it is read again and two blocks have room for it.
std::optional<int> cached_input(const RowChain& chain, const GpuTarget& target) {
  const Mapping& first = chain.links[0].elements;
  const Operand* largest = dominant_operand(first.operands);
  const size_t input = largest - first.operands.data();
  const int piece_bytes = chain.lanes.width * size_of(largest->dtype);
  const int64_t bytes = chain.rows_in_block() * chain.length * size_of(largest->dtype);
  if (largest->is_iota || !first.forms[input].runs_along(chain.axis, chain.lanes.width) ||
      !chain.repeated.contains(chain.origin(first, input)) || piece_bytes < 4 ||
      2 * (bytes + 2048) > target.shared_bytes) {
    return {};
  }
  return chain.origin(first, input);
}

}  // namespace

RowChain::RowChain(const Assembly& assembly, std::span<const Problem> problems)
    : shape(problems[0].prologues[0].shape),
      axis(static_cast<int>(std::get<Reduction>(problems[0].root).axes[0])),
      length(shape[axis]),
      rows(shape.elements() / length),
      lanes{axis, 8} {
  for (const Problem& problem : problems) {
    const auto* reduction = std::get_if<Reduction>(&problem.root);
    const Mapping epilogue = moved(epilogue_mapping(problem), origins.size());
    const Link link{reduction,
                    reduction != nullptr ? moved(terms_of(problem), origins.size()) : epilogue,
                    epilogue};
    lanes.width = std::min(lanes.width, link.elements.natural_width(axis, length));
    const bool is_along_rows = reduction == nullptr || reduction->axes == AxisList{axis};
    (is_along_rows ? links.emplace_back() : column_sums.emplace()) = link;
    for (int buffer = 0; buffer < problem.end_of_outputs(); ++buffer) {
      const auto own = static_cast<int>(origins.size());
      origins.push_back(problem.origins[buffer]);
      if (origins.back() != own) repeated.insert(origins.back());
      if (buffer >= problem.first_output()) written.insert(own);
    }
  }

  const GpuTarget& target = assembly.target();
  const auto most_threads =
      static_cast<int64_t>(std::bit_floor<uint64_t>(target.max_block_threads));
  team = static_cast<int>(std::min(team_for(assembly, *this), most_threads));
  threads = std::max(team, std::min(column_sums ? 256 : 128, assembly.block_threads()));
  blocks = ceil_div(rows, rows_in_block());
  const int64_t pieces = ceil_div(length, stride());
  const bool fits = target.compiles_slowly ? pieces <= 4 : length <= team * most_held_elements;
  if (column_sums || (assembly.specialises() && fits)) {
    held_pieces = static_cast<int>(pieces);
  } else if (assembly.specialises()) {
    cached = cached_input(*this, target);
  }
  if (column_sums) {
    blocks = std::min(
        blocks, std::max<int64_t>(2 * target.multiprocessors, ceil_div(blocks, most_rows_in_turn)));
  }
}

}  // namespace ferry::core::gpu
