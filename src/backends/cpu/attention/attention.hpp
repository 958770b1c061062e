#pragma once

// The CPU's kernels for the composites of ir/attention.hpp.

#include "device/candidate.hpp"

namespace ferry::core::cpu {

RunnablePtr attention_kernel(const Problem& problem);
RunnablePtr attention_gradient_kernel(const Problem& problem);
RunnablePtr attention_bias_gradient_kernel(const Problem& problem);
/// It leaves out the spans for blocks of keys, which no kernel here reads.
RunnablePtr attention_spans_kernel(const Problem& problem);

}  // namespace ferry::core::cpu
