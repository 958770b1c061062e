#include "scores.hpp"

#include <fmt/format.h>

namespace ferry::cli {

std::string score_text(const RunScore& score, TaskKind task) {
  return task == TaskKind::regression ? fmt::format("RMSE {:.6g}  R2 {:.3f}", score.rmse, score.r2)
                                      : fmt::format("accuracy {:.2f}%", 100 * score.accuracy);
}

void add_score(Json& result, const std::string& prefix, const RunScore& score, TaskKind task) {
  result[prefix + "loss"] = score.loss;
  result[prefix + "accuracy"] = score.accuracy;
  if (task == TaskKind::classification) return;
  result[prefix + "rmse"] = score.rmse;
  result[prefix + "r2"] = score.r2;
}

}  // namespace ferry::cli
