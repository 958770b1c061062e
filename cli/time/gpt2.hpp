#pragma once

#include "ferry/chain.hpp"

namespace ferry::cli {

/// Padded to a multiple of 64, as is usual for training.
constexpr int64_t gpt2_vocabulary = 50304;

/// GPT-2's smallest size, with tied embeddings: from tokens [batch, 1024] to their logits.
Chain gpt2();

}  // namespace ferry::cli
