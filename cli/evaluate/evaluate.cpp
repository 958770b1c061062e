#include "evaluate.hpp"

#include <fmt/format.h>

#include "../scores.hpp"

namespace ferry::cli {

void evaluate(const EvaluateCommand& command) {
  const RunEvaluation found = evaluate_run(command.run, command.data, command.options);
  if (command.json) {
    const auto figures = [&](const RunScore& score) {
      Json json = {{"samples", score.samples}};
      add_score(json, "", score, found.task);
      return json;
    };
    Json result = figures(found.all);
    result["unseen"] = found.unseen ? figures(*found.unseen) : Json();
    result["device"] = found.device.name();
    return print_json(result);
  }
  print_line(fmt::format("{} on {} samples", score_text(found.all, found.task), found.all.samples));
  if (!found.unseen || found.unseen->samples == 0 || found.unseen->samples == found.all.samples)
    return;
  print_line(fmt::format("{} on the {} that the model has not seen",
                         score_text(*found.unseen, found.task), found.unseen->samples));
}

}  // namespace ferry::cli
