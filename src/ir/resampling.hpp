#pragma once

#include <string_view>

namespace ferry::core {

/// The composite of a resize and of its gradient: along a few axes, each result is a weighted sum
/// of some inputs. Its attributes are those axes. Its inputs are x, which may lie in any way, and
/// for each axis i32 positions and their weights, both [results, taps]. A position of -1 is no tap.
struct Resampling {
  static constexpr std::string_view name = "resampling";

  static size_t positions(size_t axis) { return 1 + 2 * axis; }
  static size_t weights(size_t axis) { return 2 + 2 * axis; }
};

}  // namespace ferry::core
