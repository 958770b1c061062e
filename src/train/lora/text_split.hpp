#pragma once

#include "language/corpus.hpp"
#include "train/crew.hpp"

namespace ferry::runs {

struct TextSplit {
  std::vector<language::Example> train, test;
  std::string digest;  ///< Of both, in their order.
};

/// Without --test, it holds out a tenth of the distinct examples, chosen by their tokens alone. No
/// example that is trained on is tested.
TextSplit split_text(const TrainRunOptions& options, const LanguageModel& model, const Crew& crew);

}  // namespace ferry::runs
