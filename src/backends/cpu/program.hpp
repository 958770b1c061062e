#pragma once

// A stage's expression as a list of loops, each of which makes one value for a whole tile.

#include <array>
#include <vector>

#include "backends/cpu/prefetch.hpp"
#include "backends/cpu/scratch.hpp"
#include "backends/cpu/simd/chain.hpp"
#include "backends/cpu/tiling.hpp"
#include "ir/problem.hpp"

namespace ferry::core::cpu {

struct Step {
  enum class Kind : uint8_t {
    constant,  ///< Points at `constants[source]`.
    root,      ///< Points at the fusion root's result number `source`.
    borrow,    ///< Points into the buffer of `transfers[source]`.
    load,      ///< Copies from there.
    map,       ///< Applies `loop` to its arguments, or else follows its `links`.
  };

  static constexpr int most_arguments = 16;

  Kind kind;
  DType type;
  int source = 0;
  simd::MapLoop loop = nullptr;
  int arity = 0;
  std::array<int, most_arguments> arguments = {};  ///< Earlier steps.
  int level = 0;       ///< As in Access. The value is kept until it changes.
  int64_t period = 0;  ///< As in Access.
  int64_t place = 0;   ///< Where a load or a map writes, in bytes of scratch.
  std::vector<simd::Link> links = {};

  bool has_loop() const { return kind >= Kind::load; }
};

struct alignas(cache_line) Constant {
  std::byte lanes[simd::block * sizeof(int64_t)];
};

/// An input or an output.
struct Transfer {
  int buffer;
  Access access;
  simd::MoveLoop loop;
};

struct Program {
  explicit Program(const Tiling& tiling) : tiling(tiling) {}

  /// About how long one tile takes.
  double cycles() const {
    size_t passes = 2;
    for (const Step& step : steps) passes += 1 + step.links.size() / 2;
    return static_cast<double>(passes) * (8 + tiling.lanes / 6.0);
  }

  Tiling tiling;
  std::vector<Step> steps;  ///< By level, so that those to be redone for a tile are the last ones.
  std::array<int, Shape::max_rank + 2> first_step_of_level = {};
  std::vector<int64_t> masks;  ///< For each step, as in simd::Lanes.
  std::vector<Constant> constants;
  std::vector<Transfer> transfers;
  std::vector<int> results;       ///< Steps.
  std::vector<Transfer> outputs;  ///< One for each result, or none.
  bool writes_directly = false;   ///< The last step writes into the only output.
  std::vector<Stream> streams;
  /// A lone loop overlaps its own loads and stores well enough, unless other work comes between.
  int fewest_loops_to_prefetch = 2;
  int64_t scratch_bytes = 0;
  simd::ChainLoop chain = simd::chain_loop();
};

/// The stage's inputs are the buffers from `first_buffer` on, and any outputs follow them.
Program compile_stage(const Stage& stage, std::span<const Operand> outputs, const Tiling& tiling,
                      int first_buffer);

}  // namespace ferry::core::cpu
