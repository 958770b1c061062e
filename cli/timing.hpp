#pragma once

#include <functional>

#include "ferry/device.hpp"

namespace ferry::cli {

struct Timing {
  double ms;            ///< The median of five rounds.
  double spread_ms;     ///< From the fastest round to the slowest.
  double first_step_s;  ///< With compiling and tuning.
};

/// Times a step in rounds of about 0.3 s, after a warm-up.
Timing time_step(const std::function<void()>& step, const Device& device);

/// To so many decimals, for printing.
double rounded(double value, int decimals);

}  // namespace ferry::cli
