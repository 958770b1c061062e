#pragma once

// Several f32 operations in one pass. The value so far stays in registers, many vectors at a time,
// so that choosing each operation costs little. Each is rounded as if it were alone.

#include <span>

#include "backends/cpu/simd/simd.hpp"

namespace ferry::core::cpu::simd {

/// What becomes of the value so far, x, given the next arguments.
enum class Link : uint8_t {
  // With none.
  from_integer,  ///< x held an i32.
  to_integer,    ///< As a cast does it. It ends the chain.
  round_to_bf16,
  // With one.
  add,
  subtract,
  subtract_from,
  multiply,
  divide,
  maximum,
  minimum,
  at_least,  ///< These two are quicker, for a bound that is not NaN.
  at_most,
  // Each of the rest is followed by its twin that has <= for <.
  replace_if_below,  ///< x < a ? b : x
  replace_if_not_above,
  replace_if_above,  ///< a < x ? b : x
  replace_if_not_below,
  replace_if_less,  ///< a < b ? c : x
  replace_if_less_equal,
  keep_if_less,  ///< a < b ? x : c
  keep_if_less_equal,
};

/// x starts as the first argument, which `to` may be, as it may any other.
using ChainLoop = void (*)(void* to, const Lanes* arguments, int64_t count,
                           std::span<const Link> links);
ChainLoop chain_loop();

}  // namespace ferry::core::cpu::simd
