#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "train/scoring/evaluation.hpp"

namespace ferry::runs {

/// What report.html shows. No text here is markup.
struct Report {
  std::string title;
  std::vector<std::pair<std::string, std::string>> facts;
  const RunSummary& run;     ///< Of one epoch or more.
  const Verdicts& verdicts;  ///< On the saved model.
  std::function<std::string(int64_t sample)> name_of;
  /// Gives [channels, height, width]. Empty if the samples are not pictures.
  std::function<Tensor(int64_t sample)> picture_of;
};

/// One page that needs no other file, and no script.
std::string to_html(const Report& report);

}  // namespace ferry::runs
