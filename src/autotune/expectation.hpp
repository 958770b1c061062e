#pragma once

// Made-up inputs for a problem, and what the reference says that it must then give.
//
// Each input is a hash of its position, so the reference can sample a problem of any size without
// a copy of it. The values are small integers other than zero: sums of them are exact in any
// order, and no term can go missing unseen.

#include <vector>

#include "device/candidate.hpp"

namespace ferry::core {

/// The Elementwise problem that writes the first `elements` values of one of the problem's inputs.
/// Its own input has no buffer.
Problem input_maker(const Problem& problem, int buffer, int64_t elements);

/// How many terms one result of the fusion root sums, at most.
int64_t terms_per_result(const Problem& problem);

/// The range in which one element of an output must lie.
struct Sample {
  int output;
  Shape index;
  int64_t position;
  double lowest, exact, highest;
};

struct Expectation {
  std::vector<Sample> samples;
  /// No right answer has a NaN anywhere.
  bool excludes_nan = false;
};

/// What the reference may spend.
struct Effort {
  int64_t results, terms;
};

/// For a Matmul, a Convolution or one floating sum. It covers every result if `effort` allows, and
/// otherwise the first, the last, and others of which many lie on a border. It uses no device.
Expectation expectation_for(const Problem& problem, const Demands& demands, Effort effort);

}  // namespace ferry::core
