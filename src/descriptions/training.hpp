#pragma once

// What the trainer and the command share: the words that options take, and the step, so that what
// `ferry time` times is what trains.

#include <string>
#include <vector>

#include "ferry/chain.hpp"
#include "ferry/data_files.hpp"
#include "ferry/optimiser.hpp"

namespace ferry::runs {

/// The words that an option such as "--optimiser" takes.
std::vector<std::string> words_for(const std::string& option);

struct NamedRule {
  const char* name;
  double usual_rate;
  /// Null for AdamW, which decays the weights itself. For the others that is part of the gradient.
  Rule (*make)(double rate);
};

const NamedRule& rule_named(const std::string& name);
/// For a run of that many updates. Empty if it is constant.
Schedule schedule_named(const std::string& name, int64_t steps);

/// The device that --device names. Only "auto" may fall back to the CPU, and then it says why.
Device chosen_device(const std::string& name);
/// The dtype that a model is to be loaded in: f32, f16 or bf16, or none for an empty name.
std::optional<DType> chosen_dtype(const std::string& name);

/// Trains on one batch, and gives the batch's mean loss.
Tensor train_on_batch(const Chain& model, const Optimiser& optimiser, const Tensor& x,
                      const Tensor& y, TaskKind task = TaskKind::classification);

}  // namespace ferry::runs
