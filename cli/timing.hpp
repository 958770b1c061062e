#pragma once

#include <functional>

#include "ferry/device.hpp"

namespace ferry {
class Ranks;
}

namespace ferry::cli {

struct Timing {
  double ms;            ///< The median of five rounds.
  double spread_ms;     ///< From the fastest round to the slowest.
  double first_step_s;  ///< With compiling and tuning.
};

/// Times a step in rounds of about 0.3 s, after a warm-up. Ranks take as many steps as the first.
Timing time_step(const std::function<void()>& step, const Device& device,
                 const Ranks* ranks = nullptr);

/// To so many decimals, for printing.
double rounded(double value, int decimals);

}  // namespace ferry::cli
