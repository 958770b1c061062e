#pragma once

#include <string>

#include "ferry/runs.hpp"
#include "output.hpp"

namespace ferry::cli {

/// "accuracy 89.10%", or "RMSE 54.2  R2 0.412".
std::string score_text(const RunScore& score, TaskKind task);
/// Adds `loss` and `accuracy`. For a regression that is null, and `rmse` and `r2` follow.
void add_score(Json& result, const std::string& prefix, const RunScore& score, TaskKind task);

}  // namespace ferry::cli
