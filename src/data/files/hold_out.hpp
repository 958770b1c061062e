#pragma once

#include "data/inputs/inputs.hpp"

namespace ferry {

struct HeldOut {
  Indices train, test;
};

/// Holds out a tenth of the samples, and as nearly as it can of each stratum.
HeldOut hold_out(const Indices& strata, uint64_t seed);

}  // namespace ferry
