#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "metrics.hpp"

namespace ferry::cli {

/// What report.html shows. No text here is markup.
struct Report {
  std::string title;
  std::vector<std::pair<std::string, std::string>> facts;
  const Metrics& metrics;                   ///< Of one epoch or more.
  const std::vector<std::string>& classes;  ///< Empty for a regression.
  const Verdicts& verdicts;
  std::function<std::string(int64_t sample)> name_of;
  /// Gives [channels, height, width]. Empty if the samples are not pictures.
  std::function<Tensor(int64_t sample)> picture_of;
};

/// One page that needs no other file, and no script.
std::string to_html(const Report& report);

}  // namespace ferry::cli
